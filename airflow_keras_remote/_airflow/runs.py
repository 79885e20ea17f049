"""Tells the janitor which tasks and DAG runs are over."""

from __future__ import annotations

from typing import Any

from airflow_keras_remote._airflow import internals
from airflow_keras_remote._airflow.task_state import is_active, task_state
from airflow_keras_remote.state.records import Owner

_FINISHED = ["success", "failed"]


class RunsFromATask:
    """A task on Airflow 3 has no database, and asks the API server."""

    def __init__(self, ti: Any) -> None:
        self._ti = ti

    def has_ended(self, owner: Owner) -> bool | None:
        if self._ti.get_dr_count(owner.dag_id, run_ids=[owner.run_id], states=_FINISHED):
            return True
        return False if self._ti.get_dr_count(owner.dag_id, run_ids=[owner.run_id]) else None

    def state(self, owner: Owner, task_id: str) -> str | None:
        return task_state(owner, task_id)

    def is_active(self, owner: Owner, task_id: str) -> bool:
        return is_active(self.state(owner, task_id))


class RunsFromTheDatabase:
    def has_ended(self, owner: Owner) -> bool | None:
        state = internals.run_state_from_the_database(owner.dag_id, owner.run_id)
        return state in _FINISHED if state else internals.run_has_existed(owner.dag_id, owner.run_id) or None

    def state(self, owner: Owner, task_id: str) -> str | None:
        return internals.state_from_the_database(owner.dag_id, owner.run_id, task_id, owner.map_index)

    def is_active(self, owner: Owner, task_id: str) -> bool:
        return is_active(self.state(owner, task_id))
