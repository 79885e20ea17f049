"""What a release stored opens whole today. Never edit a release's folder: make.py had that release write it."""

import json
import shutil
import sys
from dataclasses import asdict

import pytest

from airflow_keras_remote import load_result
from airflow_keras_remote.metrics.history import MetricHistory
from airflow_keras_remote.runtime.file_store import FileStore
from tests.release.sandbox import RELEASES, Sandbox
from tests.state.test_formats import keeps
from tests.support.jobs import keras_environment

pytestmark = pytest.mark.xdist_group("release-stored")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    """A copy, in which the store's URI is its new place."""
    copy = shutil.copytree(request.param, tmp_path / "release")
    for path in copy.rglob("*.json"):
        path.write_text(path.read_text().replace("file:///store", (copy / "store").as_uri()))
    return copy


@pytest.fixture
def xcoms(release):
    return json.loads((release / "xcoms.json").read_text())


@pytest.fixture
def same_python(release):
    if (needed := (release / "python.txt").read_text().strip()) != "{}.{}".format(*sys.version_info):
        pytest.skip(f"Only Python {needed}, which pickled this code, can run it.")


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    keras_environment()
    return Sandbox(tmp_path_factory.mktemp("sandbox"))


@pytest.fixture
def sandbox(migrated, release):
    migrated.use(release / "store")
    return migrated


def test_a_task_that_is_given_a_jobs_context_gets_its_log_result_and_outputs(sandbox, xcoms):
    log = sandbox.test("follow", job=xcoms["train"]["keras_remote_job"])
    followed = sandbox.xcoms("follow")["follow"]
    assert followed["return_value"] == xcoms["train"]["return_value"]
    assert followed["keras_remote_output_uri"] == xcoms["train"]["keras_remote_output_uri"]
    assert "[host 0] This is attempt 2." in log
    assert "1 failed, 2 succeeded" in log


def test_the_command_line_lists_jobs_and_prints_every_attempts_log(sandbox, xcoms):
    rows = json.loads(sandbox.cli("jobs", "--all", "--json").stdout)
    assert {row["task"]: (row["state"], row["attempt"]) for row in rows} == {
        "train": ("succeeded", 2),
        "submit": ("failed", 1),
    }
    name = xcoms["train"]["keras_remote_job"]["name"]
    stored = [path.read_text() for path in sorted((sandbox.store / "jobs" / name).rglob("*.log"))]
    printed = sandbox.cli("logs", name).stdout.splitlines()
    shown = [line.removeprefix("[host 0] ") for line in printed if line.startswith("[host 0] ")]
    assert shown == "".join(stored).splitlines()
    assert "RuntimeError: The first attempt fails." in shown


@pytest.mark.usefixtures("same_python")
def test_a_failed_jobs_stored_call_runs_again_under_todays_runner(sandbox, xcoms):
    log = sandbox.test("follow", job=xcoms["submit"]["return_value"])
    assert sandbox.xcoms("follow")["follow"]["return_value"] == 42
    assert "1 failed, 2 succeeded" in log


def test_references_load(xcoms):
    result = xcoms["train"]["return_value"]
    assert load_result({name: result[name] for name in ("loss", "labels", "steps")}) == {
        "loss": 0.25,
        "labels": {"cat", "dog"},
        "steps": ["a step of the fit"] * 3000,
    }


@pytest.mark.usefixtures("same_python")
def test_a_model_with_its_own_layer_reaches_a_function(local, xcoms):
    def predict(model):
        import numpy as np

        return model.predict(np.full((1, 1), 5), verbose=0)

    assert local.run(predict, xcoms["train"]["return_value"]["model"]) == [[5 * 3 * 2 + 1]]


def test_a_fit_resumes_from_its_checkpoint_and_ends_as_an_unbroken_one_did(sandbox, xcoms):
    log = sandbox.test("resume", checkpoints=(sandbox.store / "checkpoints").as_uri())
    assert [epoch for epoch in range(4) if f"[host 0] Beginning epoch {epoch}" in log] == [2, 3]
    losses = sandbox.xcoms("resume")["fit"]["return_value"]["loss"]
    assert losses == pytest.approx(xcoms["whole_fit"]["return_value"]["loss"], rel=1e-4)


def test_a_benchmarks_history_opens_whole_and_a_new_run_joins_it(sandbox):
    folder = sandbox.store / "history"
    stored = {
        series.name: [json.loads(path.read_text()) for path in sorted(series.glob("entries/*"))]
        for series in folder.glob("series/*")
    }
    facts = {path.stem: json.loads(path.read_text()) for path in folder.glob("facts/*")}
    sandbox.test("nightly", seconds=1.03)

    history, baselines = MetricHistory(FileStore(sandbox.store)), []
    assert {each.series.id for each in history.overviews()} == stored.keys()
    for overview in history.overviews():
        *old, new = history.log(overview.series).entries(9)
        assert keeps(stored[overview.series.id], [asdict(entry) for entry in old])
        assert all(keeps(facts[entry.facts], asdict(history.facts(entry.facts))) for entry in old)
        assert [entry.status for entry in (*old, new)] == ["passed", "passed", "regressed", "passed"]
        assert "option op_kwargs.seconds: 1.02 -> 1.03" in new.changes
        baselines += [check.baseline for check in new.checks]
    assert sorted(baselines) == pytest.approx([1.01, 10.1])
