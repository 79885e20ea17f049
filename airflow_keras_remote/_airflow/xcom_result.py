"""Keeps a result's references from passing, unnoticed, for the values that an ordinary task expects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException

from airflow_keras_remote._airflow.internals import is_expanded_over
from airflow_keras_remote.runtime.values import MAX_PLAIN_BYTES, is_reference
from airflow_keras_remote.state.results import references_in


def has_only_jobs_downstream(task: Any) -> bool:
    """Whether there are tasks after this one, and all are jobs that take its result whole. A teardown takes none."""
    after = [each for each in task.downstream_list if not each.is_teardown]
    are_jobs = (getattr(getattr(each, "operator_class", None), "opens_references", False) for each in after)
    return bool(after) and all(are_jobs) and not is_expanded_over(task)


def check_references(task: Any, result: Any, log: Callable[[str], None]) -> None:
    """Raise where a reference would be taken for something else. Running the job again would change nothing."""
    references = list(references_in(result))
    if not references:
        return
    too_large = next((each for each in references if each.get("plain") == "too_large"), None)
    expanded = is_reference(result) and is_expanded_over(task)
    read_by_tasks = any(not each.is_teardown for each in task.downstream_list) and not has_only_jobs_downstream(task)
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
    if read_by_tasks:
        kinds = ", ".join(sorted({str(each.get("type")) for each in references}))
        log(f"The result's objects ({kinds}) stay on the store. In an ordinary task, open them with load_result().")
