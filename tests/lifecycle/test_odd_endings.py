"""Odd exceptions, exits, names and sizes. None may be taken for a success, or harm the process that follows."""

import os
import re
import signal
import sys

import pytest

from airflow_keras_remote import load_result
from airflow_keras_remote.errors import (
    InvalidJobError,
    JobLostError,
    OutOfMemoryError,
    UserCodeError,
)
from airflow_keras_remote.packaging.pickling import MAX_CALL_BYTES
from airflow_keras_remote.runtime import current_job
from airflow_keras_remote.state.context import job_name
from airflow_keras_remote.state.records import Owner

ENDINGS = {
    "sys.exit(2)": r"called sys.exit\(2\) instead of returning",
    "os._exit(0)": "exited with code 0 before the function returned",
    "os.kill(os.getpid(), signal.SIGKILL)": "killed by SIGKILL before",
    "os.kill(os.getpid(), signal.SIGTERM)": "killed by SIGTERM before",
    "os.kill(os.getpid(), signal.SIGRTMIN + 3)": "killed by signal",
    "raise KeyboardInterrupt": "KeyboardInterrupt",
    "raise ExceptionGroup('several', [KeyError('inner')])": r"(?s)ExceptionGroup: several.*KeyError: 'inner'",
    "raise type('Mute', (Exception,), {'__str__': None})": "Mute",
    r"raise ValueError('\0\ud800 é %s {x}')": r"ValueError: .*é %s \{x\}",
    "raise ValueError('x' * 10**7)": r"ValueError: x+ \[\.\.\.\] x+",
    "sys.stdout.close(); sys.stderr.close(); raise OSError('quiet')": "OSError: quiet",
    "os.chdir('/'); exec('def f(): f()\\nf()', {})": "RecursionError",
    "import absent": "No module named 'absent'. Add its package to the image",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_odd_ending_is_a_failure_with_a_readable_cause(local, ending):
    with pytest.raises(UserCodeError, match=ENDINGS[ending]) as raised:
        local.run(lambda: exec(ending, {"os": os, "sys": sys, "signal": signal}))
    assert len(str(raised.value).encode()) < 20_000
    assert "\0" not in str(raised.value)


def test_a_forked_child_that_returns_does_not_speak_for_the_function(local):
    def forks():
        if os.fork() == 0:
            return "child"
        os.wait()
        os._exit(0)

    with pytest.raises(UserCodeError, match="before the function returned"):
        local.run(forks)


def test_a_memory_error_is_out_of_memory(local):
    with pytest.raises(OutOfMemoryError):
        local.run(lambda: bytearray(2**60))


def test_a_result_that_cannot_be_pickled_says_what_to_return(local):
    with pytest.raises(UserCodeError, match=r"returned a generator that cannot be pickled.*output_dir"):
        local.run(lambda: (each for each in ()))


def test_odd_files_among_the_outputs_do_not_cost_the_others(local):
    def write():
        folder = os.fsencode(current_job().output_dir)
        for name in (b"line\nbreak", b"latin-\xe9", b"plain"):
            open(os.path.join(folder, name), "w").close()
        os.mkfifo(folder + b"/pipe")

    local.run(write)
    saved = sorted(path.name for path in local.shared.glob("jobs/*/attempts/1/outputs/*"))
    assert saved == ["latin-%E9", "line%0Abreak", "plain"]


def test_a_5_mb_argument_and_a_200_mb_result_arrive_whole_through_a_small_xcom(local):
    argument = os.urandom(5_000_000)
    result = local.run(lambda data: {"data": data * 40, "size": len(data)}, argument)
    assert len(str(result)) < 500
    assert load_result(result) == {"data": argument * 40, "size": 5_000_000}


def test_too_large_an_argument_is_refused_by_name(local):
    with pytest.raises(InvalidJobError, match=r"largest parts are the argument 'data' \(500.0 MB\)"):
        local.submit(lambda rate, data: None, 0.1, bytes(MAX_CALL_BYTES + 1))


@pytest.mark.parametrize(
    ("harm", "error"),
    [
        (lambda path: os.truncate(path, 2**40), JobLostError),
        (lambda path: (path.unlink(), os.mkfifo(path)), JobLostError),
        (lambda path: (path.unlink(), path.symlink_to(path.parents[2] / "records/round-1.opened.json")), JobLostError),
    ],
    ids=["a terabyte", "a pipe", "a link"],
)
def test_what_a_job_leaves_as_its_result_cannot_exhaust_hang_or_mislead_airflow(local, harm, error):
    first = local.submit(lambda: 1)
    local.finish(first)
    harm(next(local.shared.glob("jobs/*/attempts/1/result.json")))
    with pytest.raises(error, match=r"result\.json"):
        local.finish(local.follow(first.job.context, try_number=2))


def test_any_ids_give_distinct_names_that_kubernetes_accepts():
    tasks = ["a", "A", "é", "_", "9.x", "a" * 250, "a" * 23 + "._b", "../x"]
    names = {job_name("file:///s", Owner("d", "r:+/", task, index)) for task in tasks for index in (-1, 0)}
    assert len(names) == 2 * len(tasks)
    assert all(re.fullmatch(r"[a-z]([a-z0-9-]{0,40}[a-z0-9])", name) for name in names)
