"""What holds on every backend, with real processes or pods."""

import json
import os
from pathlib import Path

import pytest

from airflow_keras_remote import load_result
from airflow_keras_remote.errors import CouldNotStartError, JobTimeoutError, UserCodeError
from airflow_keras_remote.lifecycle.rounds import Rounds
from airflow_keras_remote.runtime import current_job
from airflow_keras_remote.runtime.stores import open_store
from airflow_keras_remote.state.records import Owner, Submitter, TaskTry
from tests.support.probe import Probe, make_probe
from tests.support.waiting import eventually


def outputs(follower):
    return Path(open_store(follower.output_uri).location())


def test_a_function_gets_its_arguments_and_its_job(jobs):
    def describe(greeting):
        job = current_job()
        print(greeting, "from", job.host)
        (job.output_dir / "deep").mkdir()
        (job.output_dir / "deep" / "who.txt").write_text(str(job.host))
        job.log_metrics({"loss": float("nan"), "speed": 2}, step=3)
        return [job.host, job.num_hosts, job.attempt, os.environ["KERAS_BACKEND"]]

    follower = jobs.submit(describe, "héllo", num_hosts=2, env={"KERAS_BACKEND": "numpy"})
    assert jobs.finish(follower) == [0, 2, 1, "numpy"]
    assert {"[host 0] héllo from 0", "[host 1] héllo from 1"} <= set(jobs.log)
    assert (outputs(follower) / "deep/who.txt").read_text() == "0"
    assert (outputs(follower) / "host-1/deep/who.txt").read_text() == "1"
    line = json.loads((outputs(follower) / "metrics.jsonl").read_text())
    assert (line["metrics"], line["step"]) == ({"loss": "NaN", "speed": 2}, 3)


def test_a_command_gets_its_text_untouched_and_its_folder(jobs):
    script = jobs.project / "tool" / "run.sh"
    script.parent.mkdir()
    script.write_text(
        '#!/bin/sh\nprintf "%s|" "$@" "$ODD" "$KERAS_REMOTE_NUM_HOSTS" "$KERAS_BACKEND" >"$GCS_OUTPUT/got"'
    )
    script.chmod(0o755)
    odd = "$(HOME) $$ `id` 'a\"b"
    follower = jobs.submit(["./run.sh", odd, 7], code="tool", env={"ODD": odd})
    assert jobs.finish(follower) is None
    assert (outputs(follower) / "got").read_text() == f"{odd}|7|{odd}|1|jax|"


def test_a_failed_command_shows_its_code_and_last_lines(jobs):
    with pytest.raises(UserCodeError, match=r"(?s)host 0: The process exited with code 3.*no such dataset") as raised:
        jobs.run("echo no such dataset >&2; exit 3")
    assert (raised.value.host, raised.value.exit_code) == (0, 3)


def test_a_missing_program_could_not_start(jobs):
    with pytest.raises(CouldNotStartError, match="'no-such-tool' cannot be run: No such file"):
        jobs.run(["no-such-tool"])


def test_a_value_from_host_0_is_no_success_when_host_1_fails_later(jobs):
    def uneven():
        import time

        if current_job().host == 1:
            time.sleep(2)
            raise KeyError("late")
        return "too early"

    with pytest.raises(UserCodeError, match=r"(?s)on host 1: KeyError: 'late'.*Traceback.*in uneven") as raised:
        jobs.run(uneven, num_hosts=2, env={"KERAS_BACKEND": "numpy"})
    assert raised.value.host == 1


def test_many_hosts_show_the_first_and_the_one_that_fails(local):
    with pytest.raises(UserCodeError, match="on host 3"):
        local.run(
            'echo "I am $KERAS_REMOTE_HOST"; [ $KERAS_REMOTE_HOST = 3 ] && sleep 1 && exit 1; sleep 600', num_hosts=6
        )
    assert [line for line in local.log if line.startswith("[host")] == ["[host 0] I am 0", "[host 3] I am 3"]
    assert len(list(local.shared.glob("jobs/*/attempts/1/logs/*/*.log"))) == 6


def test_run_timeout_ends_the_job(jobs):
    with pytest.raises(JobTimeoutError, match=r"(?s)still running after \d s.*epoch 1.*Raise run_timeout"):
        jobs.run("echo epoch 1; sleep 600", run_timeout=1)


def test_a_large_value_travels_by_reference_and_arrives_as_the_object(jobs):
    def produce():
        return {"blob": range(3), "loss": 0.1}

    result = jobs.run(produce)
    assert result["loss"] == 0.1
    assert result["blob"]["uri"].startswith(jobs.target.storage)
    assert load_result(result) == {"blob": range(3), "loss": 0.1}
    assert jobs.run(lambda earlier: type(earlier["blob"]).__name__, result, task_id="next") == "range"


def test_a_success_is_returned_again_without_running_again(jobs):
    def count(folder):
        with open(f"{folder}/runs", "a") as runs:
            runs.write("x")
        return 7

    first = jobs.submit(count, str(jobs.shared))
    assert jobs.finish(first) == 7
    assert jobs.finish(jobs.follow(first.job.context, try_number=2)) == 7
    assert (jobs.shared / "runs").read_text() == "x"


def test_only_a_later_try_launches_the_next_attempt_which_keeps_the_checkpoints(jobs):
    def resumes():
        checkpoint = Path(current_job().checkpoint_dir, "step")
        if not checkpoint.exists():
            checkpoint.write_text("41")
            raise RuntimeError("flaky")
        return [current_job().attempt, checkpoint.read_text()]

    first = jobs.submit(resumes)
    for follower in (first, jobs.follow(first.job.context)):
        with pytest.raises(UserCodeError, match="flaky"):
            jobs.finish(follower)
    assert jobs.finish(jobs.follow(first.job.context, try_number=2)) == [2, "41"]
    assert "1 failed, 2 succeeded" in jobs.text


def test_stopping_a_job_that_has_just_succeeded_keeps_its_result(local):
    submit = local.submit(lambda: 7, goal="launched")
    local.finish(submit)
    eventually(lambda: list(local.shared.glob("jobs/*/records/*.exit.*")))
    local.follow(submit.job.context).stop_job("timed_out", "Too late.")
    assert "The job had already ended. Too late." in local.text
    assert "Verdict    Attempt 1 succeeded." in local.text
    assert local.finish(local.follow(submit.job.context, try_number=2)) == 7
    assert "attempt 2" not in local.text


def test_a_cleared_task_stops_the_old_job_before_it_has_a_new_one(local):
    probe = Probe(local.shared)
    old = local.submit(make_probe(), *probe.arguments)
    local.poll_until(old, "[host 0] working")
    cleared = Submitter(TaskTry("train", 2, 1), True, 0, 1)
    Rounds(local.target, Owner("dag", "run", "train", -1), cleared, local.services).cancel_current(print)
    assert not probe.is_alive()
