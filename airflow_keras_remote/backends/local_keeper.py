"""
Starts one local host, and stays behind to do what the end of a container would: kill all that is left, and remove the
host's files. It is run as ``python -I -S local_keeper.py FOLDER PROGRAM...``, so it uses only the standard library.
"""

# Every job waits for these imports. `signal` and `contextlib` would double that time.
import os
import sys

_PR_SET_CHILD_SUBREAPER = 36
_SIGKILL = 9


def main() -> None:
    folder, *argv = sys.argv[1:]
    if os.fork():
        # So the host is no child of Airflow's, and outlives the task.
        os._exit(0)
    if sys.platform == "linux":
        import ctypes

        # An orphan now becomes our child, whatever it does to its session or its environment.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    runner = os.fork()
    if not runner:
        _become_the_runner(argv)
    _keep(runner, folder)


def _become_the_runner(argv: list[str]) -> None:
    os.write(1, b"%d\n" % os.getpid())
    # The word comes only once the host's record is written: a process that no record names never runs.
    if not os.read(0, 1):
        os._exit(0)
    _leave_the_pipes()
    os.execv(argv[0], argv)


def _keep(runner: int, folder: str) -> None:
    import signal

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _leave_the_pipes()
    import shutil

    while os.wait()[0] != runner:
        pass
    # The children of each one that dies come to us in turn.
    while _has_children() and (killed := [pid for pid in _children() if _kill(pid)]):
        for pid in killed:
            os.waitpid(pid, 0)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _leave_the_pipes() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _children() -> list[int]:
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as status:
                if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    children.append(int(pid))
        except (OSError, IndexError):
            continue
    return children


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, _SIGKILL)
    except PermissionError:
        return False
    return True


if __name__ == "__main__":
    main()
