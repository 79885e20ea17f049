"""Retries a poll while the store or the cluster is unavailable, for up to 30 minutes."""

from __future__ import annotations

import time
from collections.abc import Callable

from airflow_keras_remote.errors import UnavailableError
from airflow_keras_remote.runtime.store import StoreUnavailable

# Longer than an upgrade of a zonal cluster's control plane.
_TIMEOUT_SECONDS = 30 * 60
_LONGEST_PAUSE_SECONDS = 15


class Outages:
    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._began: float | None = None

    def retry(self, action: Callable[[], object]) -> None:
        """Block until ``action`` has got through."""

        def poll() -> float:
            action()
            return 0

        while pause := self.retry_poll(poll):
            time.sleep(pause)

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
