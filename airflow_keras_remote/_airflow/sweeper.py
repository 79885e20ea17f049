"""
Stops the jobs whose task or DAG run was marked, timed out or deleted while no process held them.

Airflow tells nobody of most such changes: a listener hears of no deletion, nor on 2.11 of a mark. So this looks, once
a minute, in a process beside the scheduler. A thread would share its locks with every worker that the scheduler forks.
"""

from __future__ import annotations

import logging
import os
import sys
import time

from airflow_keras_remote._airflow.internals import run_state_from_the_database, use_database_outside_tasks
from airflow_keras_remote._airflow.known_connections import known_connections
from airflow_keras_remote._airflow.runs import RunsFromTheDatabase
from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.lifecycle.garbage import collect
from airflow_keras_remote.state.records import Owner

_log = logging.getLogger("airflow_keras_remote.sweeper")


class _Runs(RunsFromTheDatabase):
    def has_ended(self, owner: Owner) -> bool | None:
        """A run may succeed by submitting a job that it never follows. There, only its tasks' states count."""
        succeeded = run_state_from_the_database(owner.dag_id, owner.run_id) == "success"
        return False if succeeded else super().has_ended(owner)


class Sweeper:
    def __init__(self) -> None:
        self._services = AirflowServices()
        self._said: set[str] = set()

    def sweep(self) -> None:
        lines = []
        for conn_id, target in known_connections().items():
            try:
                rows = collect(target, self._services, _Runs(), None, dry_run=False)
                lines += ["{action} the {kind} {name}: {reason}.".format(**row) for row in rows]
            except Exception as error:
                lines.append(f"The jobs of {conn_id} cannot be looked at: {error}")
                # Its credentials may be fixed by the next time.
                self._services = AirflowServices()
        for line in lines:
            if line not in self._said:
                _log.warning("%s", line)
        self._said = set(lines)


def main(scheduler: int, interval: float) -> None:
    use_database_outside_tasks()
    sweeper, due = Sweeper(), 0.0
    while os.getppid() == scheduler:
        if time.monotonic() >= due:
            due = time.monotonic() + interval
            try:
                sweeper.sweep()
            except Exception:
                _log.exception("The sweep for abandoned jobs failed, and will be tried again.")
        time.sleep(1)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
