"""An Airflow DAG of templates and context values."""

import threading

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowSkipException
from both_ways import both, by_hand, case, new_dag, refused

dag = new_dag(__name__, params={"epochs": 3, "name": "1.10"}, user_defined_macros={"twice": lambda n: 2 * n})
LOCK = threading.Lock()


@case("{{ ds }}", {"nested": ["{{ twice(params.epochs) }}"]}, region="{{ var.value.region }}")
def templates_in_arguments(day, options, region):
    return [day, options, region]


@case()
def context_by_name(ds, params, run_id=None, logical_date=None, prev_start_date_success=None):
    return [ds, params["epochs"], run_id, logical_date.isoformat(), bool(prev_start_date_success)]


@case(own=1)
def context_in_kwargs(**context):
    return [context["ds"], context.get("params")["name"], context["own"], context.get("absent")]


@by_hand
def mapped_with_templates(text, day):
    return [text, day]


for decorated in both(mapped_with_templates):
    decorated.partial(day="{{ ds }}").expand(text=["{{ params.epochs }}", "b"])


@refused("asks for 'ti', an Airflow object")
def task_instance_in_kwargs(**context):
    return context["ti"].task_id


@refused("get_current_context is an Airflow object")
def current_context():
    return get_current_context()["ds"]


@refused("LOCK cannot be pickled")
def lock_of_the_module():
    with LOCK:
        return 1


@refused("skip_on_exit_code=99")
def skips():
    raise AirflowSkipException("nothing to do")


@refused("skip_on_exit_code=99")
def skips_with_an_import_inside():
    from airflow.sdk.exceptions import AirflowSkipException

    raise AirflowSkipException("nothing to do")
