"""Retries while the store or the cluster is unavailable, for up to 30 minutes."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from airflow_keras_remote.errors import UnavailableError
from airflow_keras_remote.runtime.store import StoreUnavailable

Result = TypeVar("Result")

# Longer than an upgrade of a zonal cluster's control plane.
_TIMEOUT_SECONDS = 30 * 60
_LONGEST_PAUSE_SECONDS = 15


def retry_outages(action: Callable[[], Result], log: Callable[[str], None]) -> Result:
    """Return what ``action`` does, once it has got through. It must be safe to repeat."""

    def announce(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            log(f"{state.outcome.exception()} Trying again.")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((UnavailableError, StoreUnavailable)),
        stop=tenacity.stop_after_delay(_TIMEOUT_SECONDS),
        wait=tenacity.wait_exponential(exp_base=1.5, max=_LONGEST_PAUSE_SECONDS),
        before_sleep=announce,
        reraise=True,
    )
    return retrying(action)


class Outages:
    """The same policy for a loop that does its own pausing, as a trigger must."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._began: float | None = None

    def retry_poll(self, poll: Callable[[], float]) -> float:
        """Return the pause that ``poll`` asks for, or a growing one for as long as it cannot get through."""
        try:
            pause = poll()
        except (UnavailableError, StoreUnavailable) as error:
            if self._began is None:
                self._began = time.monotonic()
                self._log(f"{error} Trying again.")
            lasted = time.monotonic() - self._began
            if lasted > _TIMEOUT_SECONDS:
                raise UnavailableError(f"{error} That has lasted {lasted / 60:.0f} minutes.") from error
            return min(1 + lasted / 2, _LONGEST_PAUSE_SECONDS)
        self._began = None
        return pause
