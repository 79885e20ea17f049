"""The DAGs whose task ids, XComs and manifests are in a release's listing."""

import os

from airflow.sdk import DAG, Asset, task
from signatures import describe

from airflow_keras_remote import AcceleratorJobGroup, Benchmark, Image, Pathways, PathwaysProxy, StageJob
from airflow_keras_remote.operators import RunAcceleratorJobOperator, RunStageOperator
from airflow_keras_remote.runtime import current_job

SERVICE = {"service": "head.shared:29001", "accelerator": "v6e-8", "jax_version": "0.10.2"}
VARIABLES = [
    *(f"KERAS_REMOTE_{name}" for name in ("JOB_NAME", "HOST", "NUM_HOSTS", "ATTEMPT", "COORDINATOR")),
    *("KERAS_REMOTE_OUTPUT_DIR", "KERAS_REMOTE_CHECKPOINT_DIR", "GCS_OUTPUT", "KERAS_BACKEND", "JOB_PAYLOAD_FILE"),
]


def look_around():
    from airflow_keras_remote.runtime import callbacks

    return [*describe(callbacks), *(f"variable {name} in a function" for name in VARIABLES if os.environ.get(name))]


def measure():
    current_job().log_metrics({"loss": 0.5})
    return {"opaque": range(1)}


with DAG("ran", default_args={"image": Image(["scikit-learn"])}):
    task.keras_remote(look_around)()
    RunAcceleratorJobOperator(task_id="single", python_callable=measure, outlets=[Asset("model")])
    AcceleratorJobGroup("group", python_callable=measure)
    Benchmark("benchmark", python_callable=measure)
    RunStageOperator(task_id="stage", jobs=[StageJob("part", command="env >env.txt", outputs=["env.txt"])])
    PathwaysProxy("proxy", **SERVICE)

with DAG("parsed", default_args={"command": "true"}) as parsed:
    AcceleratorJobGroup("built")
    AcceleratorJobGroup("prebuilt", image="my/image:1")
    Benchmark("plain")
    Benchmark("swept", sweep={"accelerator": ["cpu", "v6e-8"], "env.FLAGS": {"a b": "1"}})
    with PathwaysProxy(**SERVICE):
        RunAcceleratorJobOperator(task_id="client")

with DAG("rendered", default_args={"image": "my/image:1", "command": "true", "accelerator": "v6e-8"}):
    RunAcceleratorJobOperator(task_id="job", queue_name="queue", priority_class="high")
    RunAcceleratorJobOperator(task_id="jobset", num_slices=2)
    RunAcceleratorJobOperator(task_id="lws", workload="lws")
    RunAcceleratorJobOperator(task_id="pathways", pathways=Pathways(jax_version="0.10.2"))
    pod = {"spec": {"containers": [{"name": "mine", "image": "my/image:1"}], "restartPolicy": "Never"}}
    body = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": pod}}
    RunAcceleratorJobOperator(task_id="manifest", command=None, body=body)
    PathwaysProxy("shared", **SERVICE)
