"""An Airflow DAG that renders its templates to native objects."""

import os
import subprocess

from airflow.sdk import task
from both_ways import both, by_hand, case, new_dag

from airflow_keras_remote import StageJob
from airflow_keras_remote.operators import RunAcceleratorJobOperator, RunStageOperator

dag = new_dag(__name__, params={"version": "1.10", "sizes": [1, 2]}, render_template_as_native_obj=True)
TEXTS = ["1", "None", "[1]", "True", "1e3", "'quoted'", "{{ params.version }}"]
RENDERED = [*TEXTS[:-1], "1.10"]
CHECK = 'test "$*" = "$0"'


@case("{{ params.sizes }}", "1", "None", rate="{{ dag_run.conf.rate }}")
def native_arguments(sizes, one, none, rate):
    return [sizes, one, none, rate]


@by_hand
def native_env(given=None):
    return given.split("|")[1:] if given else [os.environ[f"V{index}"] for index in range(len(TEXTS))]


ordinary, remote = both(native_env, env={f"V{index}": text for index, text in enumerate(TEXTS)})
ordinary("|" + "|".join(TEXTS))
remote()


@by_hand
def native_command_and_script():
    """Each command fails unless its arguments arrive as they were written."""
    return subprocess.call(["sh", "-c", CHECK, " ".join(RENDERED), *RENDERED]) == 0


with dag:
    command = ["sh", "-c", CHECK, " ".join(RENDERED), *TEXTS]
    script = ["cat > lines <<END", *TEXTS, "END", f'test "$(paste -sd" " lines)" = "{" ".join(RENDERED)}"']
    script = ["cd $KERAS_REMOTE_OUTPUT_DIR", *script]
    jobs = [StageJob("command", command=command), StageJob("script", script=script)]
    [
        RunAcceleratorJobOperator(task_id="command", command=command),
        RunAcceleratorJobOperator(task_id="script", script=script),
        RunStageOperator(task_id="stage", jobs=jobs),
    ] >> task(native_command_and_script, task_id="native_command_and_script_remote")()
    task(native_command_and_script, task_id="native_command_and_script_task")()
