"""Real jobs that print a flood, fill the disk or lose their store."""

import os
import time
from dataclasses import replace

import pytest

from airflow_keras_remote import Data
from airflow_keras_remote.errors import KerasRemoteError
from airflow_keras_remote.packaging.data import within
from airflow_keras_remote.runtime.inputs import local_path
from airflow_keras_remote.runtime.process import UserProcess
from tests.support.waiting import eventually

FLOOD = [str(number) for number in range(200_001)]


def printed(jobs):
    return [line.removeprefix("[host 0] ") for line in jobs.text.split("\n") if line.startswith("[host 0] ")]


@pytest.mark.parametrize("ending", ["raises", "is killed", "is terminated"])
def test_every_line_of_a_flood_arrives_however_the_job_ends(local, ending):
    def flood(ending):
        for start in range(0, 200_001, 100):
            print("\n".join(map(str, range(start, min(start + 100, 200_001)))))
        if ending == "raises":
            raise ValueError("after the flood")
        os.kill(*((os.getpid(), 9) if ending == "is killed" else (os.getppid(), 15)))
        time.sleep(60)

    with pytest.raises(KerasRemoteError):
        local.run(flood, ending, max_preemptions=0)
    assert [line for line in printed(local) if line.isdigit()] == FLOOD


def test_output_is_collected_to_its_end_behind_a_slow_store_and_a_daemon(tmp_path):
    pieces = []

    def slowly(data):
        (tmp_path / "taken").touch()
        time.sleep(0 if pieces else 2.5)
        pieces.append(data)

    script = "echo 0; until [ -e taken ]; do sleep 0.01; done; seq 9; setsid sleep 5 & touch done; sleep 60"
    process = UserProcess(["sh", "-c", script], dict(os.environ), tmp_path, slowly)
    eventually((tmp_path / "done").exists)
    process.kill()
    assert b"".join(pieces).decode().split() == FLOOD[:10]


def test_what_a_child_still_passes_on_after_the_exit_is_kept(tmp_path):
    pieces = []
    script = "exec > >(while read -r line; do echo $line; done); seq 0 9999; exit 3"
    process = UserProcess(["bash", "-c", script], dict(os.environ), tmp_path, pieces.append)
    assert process.wait(60) == 3
    process.kill()
    assert b"".join(pieces).decode().split() == FLOOD[:10_000]


def test_lines_printed_while_the_disk_is_full_arrive_once_there_is_room(local):
    def count():
        import resource

        # As on a full disk, the runner can then add to no file: neither a chunk nor its own error log.
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        for number in range(10):
            if number in (2, 6):
                resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (0, limits[1]) if number == 2 else limits)
            print(number)
            time.sleep(0.15)

    local.run(count)
    assert printed(local) == FLOOD[:10]


def test_a_job_that_ends_while_its_mount_is_away_succeeds_and_hands_on_an_empty_folder(local, tmp_path):
    folders = '"$KERAS_REMOTE_OUTPUT_DIR"/rejects "$KERAS_REMOTE_OUTPUT_DIR"/set/none'
    follower = local.submit(
        f"echo before; until [ -e {tmp_path}/away ]; do sleep 0.05; done; mkdir -p {folders}; echo after"
    )
    local.poll_until(follower, "[host 0] before")
    local.shared.rename(tmp_path / "away")
    local.shared.mkdir()
    local.poll_until(follower, "Check that the store is mounted here")
    time.sleep(1)
    # This fails if anything was written into the mount point.
    (tmp_path / "away").rename(local.shared)
    local.finish(follower)
    inputs = {name.upper(): Data(within(follower.output_uri, name)) for name in ("rejects", "set")}
    local.run('cd "$REJECTS"; find .; cd "$SET"; find .', task_id="next", inputs=inputs)
    assert printed(local) == ["before", "after", ".", ".", "./none"]


def test_an_empty_artifact_crosses_to_another_store_and_a_link_does_not(local, tmp_path):
    outputs = tmp_path / "other/jobs/kr-a-0123456789ab/outputs"
    (outputs / "rejects").mkdir(parents=True)
    (outputs / "link").symlink_to(__file__)
    local.target = replace(local.target, backend="kubernetes")
    assert list(local_path(local.stager().stage((outputs / "rejects").as_uri())).iterdir()) == []
    with pytest.raises(KerasRemoteError, match="'link' is a symbolic link"):
        local.stager().stage(outputs.as_uri())


def test_a_new_follower_waits_for_a_mount_and_reports_a_log_that_has_lost_its_end(local, tmp_path):
    context = (follower := local.submit("echo lost")).job.context
    local.finish(follower)
    next(local.shared.glob("jobs/*/attempts/1/logs/*/*.log")).unlink()
    local.shared.rename(tmp_path / "away")
    local.poll_until(later := local.follow(context, task_id="later"), "Check that the store is mounted here")
    (tmp_path / "away").rename(local.shared)
    local.finish(later)
    assert "The end of the log is missing" in local.text
