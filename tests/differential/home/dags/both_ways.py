"""Makes two tasks of a function, NAME_task and NAME_remote, and leaves the function as it is."""

import os
import sys
from pathlib import Path

from airflow.sdk import DAG, task

from airflow_keras_remote import Image

DAGS = {}


def note_error(context):
    (folder := Path(os.environ["AIRFLOW_HOME"], "errors")).mkdir(exist_ok=True)
    (folder / context["ti"].task_id).write_text(f"{type(context['exception']).__name__}: {context['exception']}")


def new_dag(module, **options):
    job = {"image": Image(["scikit-learn"]), "env": {"PYTHONPATH": os.environ["JOB_PACKAGES"]}, "run_timeout": 60}
    name = module.rpartition("dag_")[2]
    DAGS[module] = DAG(name, default_args={"on_failure_callback": note_error, **job}, **options)
    return DAGS[module]


def both(function, dag=None, **options):
    """Return the function under each decorator."""
    name, dag = function.__name__, dag or DAGS[function.__module__]
    module, copies = sys.modules[function.__module__], []

    # dag.test() loads the file a second time. A worker does not, and plain pickle can tell.
    def as_on_a_worker(context):
        copies.append(sys.modules[module.__name__])
        sys.modules[module.__name__] = module

    def as_before(context, result):
        sys.modules[module.__name__] = copies.pop()

    hooks = {"pre_execute": as_on_a_worker, "post_execute": as_before}
    ordinary = task(function, task_id=f"{name}_task", dag=dag, multiple_outputs=False, **hooks)
    return ordinary, task.keras_remote(function, task_id=f"{name}_remote", dag=dag, multiple_outputs=False, **options)


def case(*args, remote_args=None, **kwargs):
    """:param remote_args: For what a job can do though ``@task`` cannot. The result must be the same."""

    def declare(function):
        ordinary, remote = both(function)
        ordinary(*args, **kwargs)
        remote(*(remote_args or args), **kwargs)
        return function

    return declare


def by_hand(function):
    """The DAG makes the two tasks itself."""
    return function


def refused(message):
    """Its image cannot be built, so any other error shows that a build was tried."""

    def declare(function):
        for decorated in both(function, image=Image(["--no-index", "nothing"])):
            decorated()
        return function

    return declare
