"""Options are declared once, and every way in shows and takes them."""

import inspect
import re
import subprocess
import sys

from airflow.sdk import DAG, BaseOperator, task

from airflow_keras_remote import AcceleratorJobGroup, Benchmark
from airflow_keras_remote._airflow.options import OperatorOptions
from airflow_keras_remote.cli import _parser
from airflow_keras_remote.operators import RunAcceleratorJobOperator, RunStageOperator
from airflow_keras_remote.spec.options import OPTIONS
from tests.conftest import ROOT

WAYS = (
    "Client().run(abs, {})",
    "Client().submit(abs, {})",
    "Client().rerun('name', {})",
    "keras_remote_task(retries=1, {})",
    "RunAcceleratorJobOperator(task_id='t', retries=1, log_hosts='all', {})",
    "SubmitAcceleratorJobOperator(task_id='t', {})",
    "RunStageOperator(task_id='t', jobs=[], {})",
    "AcceleratorJobGroup('g', poke_interval=1, {})",
    "Benchmark('b', tooltip='', {})",
)
HEADER = """\
from airflow_keras_remote import AcceleratorJobGroup, Benchmark, Client, Data, Image
from airflow_keras_remote.decorators import keras_remote_task
from airflow_keras_remote.operators import *
built = BuildImageOperator(task_id='build').output
"""
RIGHT = "accelerator='v6e-8', num_slices='{{ params.n }}', image=built, inputs={'A': Data('a')}, run_timeout=1.5"


def test_mypy_sees_the_options_on_every_way_in(tmp_path):
    lines = [way.format(given) for way in WAYS for given in (RIGHT, "acelerator='cpu'", "num_slices=[2]")]
    (script := tmp_path / "user.py").write_text(HEADER + "\n".join(lines))
    report = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file", "pyproject.toml", script],
        cwd=ROOT,
        capture_output=True,
        text=True,
    ).stdout
    wrong = {lines[int(number) - 5] for number in re.findall(r"user.py:(\d+): error", report)}
    assert wrong == {line for line in lines if RIGHT not in line}, report


def test_the_typed_options_leave_out_none_of_airflows():
    assert inspect.signature(BaseOperator.__init__).parameters.keys() - OperatorOptions.__annotations__.keys() == {
        "self",
        "kwargs",
    }


def test_every_option_has_a_flag():
    assert OPTIONS.keys() - vars(_parser().parse_args(["run"])).keys() == {"op_args", "op_kwargs", "command"}


def test_default_args_and_expand_reach_the_options():
    with DAG("d", default_args={"max_preemptions": 7}) as dag:
        RunAcceleratorJobOperator(task_id="operator", command="true")
        RunStageOperator(task_id="stage", jobs=[])
        task.keras_remote(task_id="decorated")(lambda: 1)()
        AcceleratorJobGroup("group", command="true")
        Benchmark("benchmark", command="true")
        mapped = RunAcceleratorJobOperator.partial(task_id="mapped", command="true").expand(num_hosts=[1, 2])
    names = ("operator", "stage", "decorated", "group.submit", "benchmark.run")
    assert [dag.get_task(name).max_preemptions for name in names] == [7] * 5
    assert mapped.unmap({"num_hosts": 2}).max_preemptions == 7
