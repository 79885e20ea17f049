"""A job can write to its folder, and folders get deleted. Neither may give power, or a result that was not earned."""

import json
import os
import shutil
from dataclasses import replace

import psutil
import pytest

from airflow_keras_remote import Data
from airflow_keras_remote.errors import ConfigurationError, InvalidJobError, UserCodeError
from airflow_keras_remote.lifecycle.decide import Caller
from airflow_keras_remote.packaging.data import Stager
from airflow_keras_remote.spec.source import named_by_a_job
from airflow_keras_remote.spec.target import Target
from airflow_keras_remote.state.records import Submitter, TaskTry
from tests.support.probe import Probe, make_probe


def as_try(jobs, number, max_tries, is_first, clears=0, **more):
    by = TaskTry("train", number, max_tries)
    jobs.request_fields = {"submitter": Submitter(by, is_first, 0, clears), "caller": Caller(by, "finished"), **more}


def running(jobs, **options):
    probe = Probe(jobs.shared)
    follower = jobs.submit(make_probe(), *probe.arguments, **options)
    jobs.poll_until(follower, "working")
    return follower, probe


def edit(jobs, name, change):
    (path,) = jobs.shared.glob(f"jobs/*/records/{name}.json")
    change(fields := json.loads(path.read_text()))
    path.write_text(json.dumps(fields))


EDITS = {
    "secrets": lambda opened: opened["spec"].update(secrets={"A": "env:HOME"}),
    "pod_override": lambda opened: opened["spec"].update(pod_override={"spec": {"hostPID": True}}),
    "gcp_conn_id": lambda opened: opened["place"].update(gcp_conn_id="admin"),
}


@pytest.mark.parametrize("field", EDITS)
def test_a_job_that_edits_its_round_is_refused_and_stopped_and_its_retry_gets_no_more(local, field):
    follower, probe = running(local)
    edit(local, "round-1.opened", EDITS[field])
    # As the triggerer would, which has only the context.
    with pytest.raises(ConfigurationError, match="is damaged: it is not what was submitted"):
        local.follow(follower.job.context).poll()
    probe.stops()
    local.followers.clear()

    as_try(local, 2, 0, False)
    assert local.run(lambda: os.environ.get("A", "nothing")) == "nothing"
    assert f"differs from the task in {field}, so it is refused" in local.text


@pytest.mark.parametrize("edited", [False, True])
def test_with_its_digest_a_retry_tells_an_edited_dag_from_an_edited_record(local, edited):
    follower, probe = running(local)
    local.followers.clear()
    if edited:
        edit(local, "round-1.opened", lambda opened: opened["spec"].update(run_timeout=1e9))
    as_try(local, 2, 0, False, submitted_digest=lambda: follower.job.context.digest)
    retry = local.submit(lambda: "afresh", secrets={"A": "env:HOME"})
    probe.order()
    assert local.finish(retry) == ("afresh" if edited else "v1 attempt 1 fresh")


def test_a_launch_cannot_name_another_workload(local):
    follower, probe = running(local)
    local.followers.clear()
    edit(local, "attempt-1.launch", lambda launch: launch.update(workload="prod-database"))
    with pytest.raises(ConfigurationError, match="names another's workload"):
        local.follow(follower.job.context).poll()
    local.followers.clear()
    probe.stops()


@pytest.mark.parametrize("has_copy", [True, False])
@pytest.mark.parametrize("damage", ["the round is deleted", "the launch names another round"])
def test_a_launch_that_has_lost_its_round_never_runs_beside_a_second(local, damage, has_copy):
    follower, probe = running(local)
    local.followers.clear()
    records = local.shared / "jobs" / follower.job.context.name / "records"
    if not has_copy:
        (records / "attempt-1.created.json").unlink()
    if "deleted" in damage:
        (records / "round-1.opened.json").unlink()
    else:
        edit(local, "attempt-1.launch", lambda launch: launch.update(round=7))
    as_try(local, 2, 0, False)
    retry = local.submit(lambda: "afresh")
    if has_copy:
        probe.order()
    probe.stops()
    assert local.finish(retry) == ("v1 attempt 1 fresh" if has_copy else "afresh")


def test_a_round_with_an_option_of_a_later_release_is_followed_but_not_launched(local):
    follower, probe = running(local)
    edit(local, "round-1.opened", lambda opened: opened["spec"].update(fallback=["spot"], unused=None))
    older = local.follow(replace(follower.job.context, digest=""))
    assert older.poll() > 0
    record = next(local.shared.glob("jobs/*/attempts/1/processes/host-0.json"))
    psutil.Process(json.loads(record.read_text())["pid"]).terminate()
    with pytest.raises(ConfigurationError, match=r"submitted with spec\.fallback, which .* Upgrade it"):
        local.finish(older)
    assert len(probe.runs) == 1


@pytest.mark.parametrize("uri", ["file:///etc/passwd", "gs://theirs/0.pkl", "{own}/../../../../other/0.pkl"])
def test_a_reference_that_the_job_made_up_is_refused(local, uri):
    def forge():
        own = os.environ["GCS_OUTPUT"].replace("outputs", "values").replace(" ", "%20")
        return {"nested": [{"keras_remote_reference": 1, "uri": uri.format(own=f"file://{own}")}]}

    with pytest.raises(UserCodeError, match="not among the job's own values"):
        local.run(forge)


def test_a_path_that_a_job_named_or_linked_is_not_uploaded(local, tmp_path):
    (private := tmp_path / "private").write_text("the worker's")
    elsewhere = Target("kubernetes", (tmp_path / "other store").as_uri())
    stager = Stager(elsewhere, local.services, local.project, print)
    for name in (str(private), private.as_uri(), "../private", f"{elsewhere.storage}/../private"):
        with pytest.raises(InvalidJobError, match="A job's result names"):
            stager.stage(named_by_a_job(name).uri)
    follower = local.submit(f'mkdir "$GCS_OUTPUT/model" && ln -s {private} "$GCS_OUTPUT/model/weights"')
    local.finish(follower)
    for name in ("model", "model/weights"):
        with pytest.raises(InvalidJobError, match="is a symbolic link"):
            stager.stage(Data(f"{follower.output_uri}/{name}").uri)
    assert not (tmp_path / "other store").exists()


def test_a_job_whose_folder_is_deleted_stops_and_leaves_nothing_for_the_next(local):
    follower, probe = running(local)
    local.followers.clear()
    shutil.rmtree(local.shared / "jobs" / follower.job.context.name)
    as_try(local, 2, 1, True, clears=1)
    new = Probe(local.shared, "new")
    cleared = local.submit(make_probe(), *new.arguments, "v2")
    cleared.poll()
    probe.order()
    probe.stops()
    new.has_begun()
    assert cleared.poll() > 0
    new.order()
    assert local.finish(cleared).startswith("v2")


@pytest.mark.parametrize("gone", [["*.launch.json"], ["round-*"], ["*.launch.json", "round-*"], ["*"]])
def test_what_an_interrupted_gc_leaves_is_not_taken_for_the_next_launch(local, gone):
    assert local.run(lambda: "old") == "old"
    for pattern in gone:
        for path in local.shared.glob(f"jobs/*/records/{pattern}"):
            path.unlink()
    as_try(local, 2, 1, True, clears=1)
    assert local.run(lambda: "new") == "new"


def test_a_retry_adopts_its_job_after_retries_was_lowered_and_a_clear_does_not(local):
    as_try(local, 1, 2, True)
    _, probe = running(local)
    local.followers.clear()
    # With retries=1, Airflow's numbers for the second try are those of a first.
    as_try(local, 2, 2, True)
    assert local.submit(lambda: "new").job.context.round == 1
    local.followers.clear()
    as_try(local, 2, 2, True, clears=1)
    assert (local.run(lambda: "new"), len(probe.runs)) == ("new", 1)
