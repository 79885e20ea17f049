"""Asks Airflow what has become of a task, to tell a user's decision from an accident."""

from __future__ import annotations

from typing import Any

from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS

_ACTIVE = ("scheduled", "queued", "running", "deferred", "up_for_retry", "up_for_reschedule")


def task_state(ti: Any, task_id: str | None = None) -> str | None:
    """Return the state of ``ti``, or of another task of its run and map index. None means cleared, or deleted."""
    task_id = task_id or ti.task_id
    index = -1 if ti.map_index is None else ti.map_index
    if not AIRFLOW_V_3_0_PLUS:
        from airflow.models.taskinstance import TaskInstance

        found = TaskInstance.get_task_instance(dag_id=ti.dag_id, run_id=ti.run_id, task_id=task_id, map_index=index)
        return found.state if found else None
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    runs = RuntimeTaskInstance.get_task_states(ti.dag_id, map_index=index, task_ids=[task_id], run_ids=[ti.run_id])
    state: str | None = runs.get(ti.run_id, {}).get(task_id if index < 0 else f"{task_id}_{index}")
    return state


def is_active(state: str | None) -> bool:
    """Whether a task in this state is running, or will run again with nobody's help."""
    return state in _ACTIVE


def reason_to_stop(state: str | None, follows_to_the_end: bool) -> str | None:
    """Return why the job of an interrupted task should stop, or None if it is to be left for the next try."""
    # Marking a step that only starts the job successful means "go on".
    if is_active(state) or (state == "success" and not follows_to_the_end):
        return None
    return "Its task was cleared." if state in (None, "restarting") else f"Its task was marked {state}."
