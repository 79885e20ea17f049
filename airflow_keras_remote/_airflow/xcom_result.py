"""Keeps a result's references from passing, unnoticed, for the values that an ordinary task expects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException

from airflow_keras_remote._airflow.internals import is_expanded_over
from airflow_keras_remote.runtime.values import MAX_PLAIN_BYTES, is_reference
from airflow_keras_remote.state.results import references_in


def _takes_references(task: Any) -> bool:
    """Whether it is a job that gets results as arguments, and not through a template."""
    is_job = getattr(task.operator_class, "opens_references", False)
    return is_job and not any("xcom_pull" in repr(getattr(task, name, "")) for name in task.template_fields)


def check_references(task: Any, map_index: int | None, result: Any, log: Callable[[str], None]) -> None:
    """Raise where a reference would be taken for something else. Running the job again would change nothing."""
    references = list(references_in(result))
    if not references:
        return
    too_large = next((each for each in references if each.get("plain") == "too_large"), None)
    # What follows a mapped task is expanded over its map indexes, and not over one's result.
    expanded = is_reference(result) and map_index in (None, -1) and is_expanded_over(task)
    read_by_tasks = not all(each.is_teardown or _takes_references(each) for each in task.downstream_list)
    if too_large and read_by_tasks:
        raise AirflowFailException(
            f"The result holds a {too_large.get('type')} that is over the {MAX_PLAIN_BYTES >> 20} MB which go into "
            f"XCom. It is kept at {too_large['uri']}. Write such data to output_dir, or return it as an array, "
            "which load_result() opens."
        )
    if expanded or (is_reference(result) and task.multiple_outputs):
        use = "expand() needs a list or a dict" if expanded else "multiple_outputs needs a dict"
        raise AirflowFailException(
            f"{use} of plain values, and the result is a {result.get('type')} that stays on the store, at "
            f"{result['uri']}. Return plain values, such as paths or array.tolist()."
        )
    if read_by_tasks or too_large:
        kinds = ", ".join(sorted({str(each.get("type")) for each in references}))
        log(f"The result's objects ({kinds}) stay on the store. In an ordinary task, open them with load_result().")
