"""Stops the job of a ``run`` that is cut short, however that happens."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from airflow_keras_remote.handle import JobHandle


@contextlib.contextmanager
def cancelled_if_interrupted(job: JobHandle, log: Callable[[str], None]) -> Iterator[None]:
    try:
        with _unwinding_on(signal.SIGTERM), _unwinding_on(signal.SIGHUP):
            yield
    except BaseException:
        # Before any word: the terminal or the pipe may be what has gone.
        job.cancel("Its Client was interrupted.")
        with contextlib.suppress(OSError):
            log(f"Stopped {job.name}.")
        raise


def raise_if_exiting() -> None:
    """Ctrl-C reaches only the main thread, and Python then waits for the others."""
    if not threading.main_thread().is_alive() and isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        raise KeyboardInterrupt


@contextlib.contextmanager
def _unwinding_on(number: signal.Signals) -> Iterator[None]:
    """Where the signal would otherwise end the process on the spot."""

    def unwind(*_: Any) -> None:
        raise SystemExit(128 + number)

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(number) != signal.SIG_DFL:
        yield
        return
    signal.signal(number, unwind)
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL)
