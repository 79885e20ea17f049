import json
import os
import re
import shutil
from pathlib import Path

import pytest

from airflow_keras_remote import Data, Pathways
from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.runtime import current_job
from airflow_keras_remote.spec.accelerators import all_accelerators
from airflow_keras_remote.spec.options import DEFAULTS
from airflow_keras_remote.spec.validation import build_spec, check_option, options_of
from tests.client.conftest import IMAGE
from tests.support.probe import Probe, make_probe


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_runs_the_stored_call_with_changes_and_touches_nothing_of_the_original(client, home):
    def fit(path, rate, *, epochs=1):
        (current_job().output_dir / "model").write_text(str(rate))
        return [Path(path).read_text(), rate, epochs, os.environ.get("A"), os.environ.get("B")]

    (home / "data").write_text("then")
    own = {"output_uri": str(home / "out"), "checkpoint_dir": str(home / "out/checkpoints")}
    client.run(fit, op_args=[Data("data"), 0.1], env={"A": "1", "B": "2"}, image=IMAGE, **own)
    (original,) = home.glob("store/jobs/*")
    before = contents(original) | contents(home / "out")
    (home / "data").write_text("now")

    second = client.rerun(original.name, env={"B": "3"}, op_kwargs={"rate": 0.2})
    assert second.result() == ["then", 0.2, 1, "1", "3"]
    assert contents(original) | contents(home / "out") == before

    shutil.rmtree(original)
    third = client.rerun(second.name, env={"A": None}, op_kwargs={"epochs": 5})
    assert third.result() == ["then", 0.2, 5, None, "3"]
    assert client.rerun(third.name, op_args=[Data("data"), 0]).result() == ["now", 0, 5, None, "3"]
    with pytest.raises(InvalidJobError, match="runs a function, so it takes no command"):
        client.rerun(third.name, command="true")


def test_a_command_keeps_its_code_and_inputs_as_they_were(client, home):
    (home / "app").mkdir()
    for name in ("app/script", "input"):
        (home / name).write_text(f"old {name}\n")
    first = client.submit(command='cat script "$IN"', code="app", inputs={"IN": Data("input")}, image=IMAGE)
    for name in ("app/script", "input"):
        (home / name).write_text("new")
    assert list(client.rerun(first.name).logs()) == ["[host 0] old app/script", "[host 0] old input"]
    assert list(client.rerun(first.name, command="cat script").logs()) == ["[host 0] old app/script"]


def test_stored_secrets_are_given_again_or_shown_and_confirmed(client, home, monkeypatch):
    monkeypatch.setenv("MINE", "12345")
    monkeypatch.setenv("PRIVATE", "123456789")
    first = client.submit(lambda: len(os.environ["A"]), secrets={"A": "env:MINE"}, image=IMAGE)
    first.wait()
    with pytest.raises(InvalidJobError, match=re.escape('secrets: {"A": "env:MINE"}')) as refusal:
        client.rerun(first.name)
    token = re.search("confirm='(.*)'", str(refusal.value))[1]
    assert client.rerun(first.name, confirm=token).result() == 5

    record = home / "store/jobs" / first.name / "records/round-1.opened.json"
    record.write_text(record.read_text().replace("env:MINE", "env:PRIVATE"))
    with pytest.raises(InvalidJobError, match="env:PRIVATE"):
        client.rerun(first.name, confirm=token)
    assert client.rerun(first.name, secrets={"A": "env:MINE"}).result() == 5


def test_a_tasks_job_is_watched_and_run_again_without_a_trace(local, home, log):
    from airflow_keras_remote import Client

    client, probe = Client(backend="local", storage=local.shared, log=log.append), Probe(home)
    follower = local.submit(make_probe(), *probe.arguments)
    local.poll_until(follower, "working")
    (job,) = client.jobs()
    probe.order()
    # Its task is not looking, so only the hosts' records say how it ended.
    assert job.result() == "v1 attempt 1 fresh"
    before = contents(folder := local.shared / "jobs" / job.name)
    assert not [path for path in before if "outcome" in path.name]
    assert (job.status(), list(job.logs())) == ("succeeded", ["[host 0] working"])
    again = client.rerun(job.name)
    assert (again.result(), len(probe.runs)) == ("v1 attempt 1 fresh", 2)
    assert contents(folder) == before
    owner = json.loads(next(local.shared.glob(f"jobs/{again.name}/records/round-1.*")).read_text())["owner"]
    assert (owner["dag_id"], local.finish(follower)) == ("(client)", "v1 attempt 1 fresh")


def spec_for(options):
    return build_spec({name: check_option(name, value) for name, value in (DEFAULTS | options).items()}, "command")


def test_a_spec_comes_back_whole_from_its_options():
    cases = [{"accelerator": each.name} for each in all_accelerators()] + [
        {"accelerator": "v5p-4x4x16", "num_slices": 2, "capacity": "reservation:p/r", "queue_name": "q"},
        {"accelerator": "a100x4", "num_hosts": 3, "workload": "lws", "container_resources": {"cpu": 2}},
        {"accelerator": "v6e-8", "pathways": Pathways(jax_version="0.10.2"), "max_preemptions": 0},
        {"env": {"A": 1}, "secrets": {"B": "k8s:a/b"}, "pod_override": {"spec": {}}, "run_timeout": 5},
    ]
    for options in cases:
        spec = spec_for({"command": "true", "image": "my/image:1", **options})
        assert spec_for(options_of(spec)) == spec
