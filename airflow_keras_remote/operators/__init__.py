"""The steps of a job, and the operator that takes them all in one task."""

from airflow_keras_remote.operators.build import BuildImageOperator
from airflow_keras_remote.operators.cleanup import CleanupJobOperator
from airflow_keras_remote.operators.garbage import CollectGarbageOperator
from airflow_keras_remote.operators.pathways_proxy import PathwaysProxyOperator
from airflow_keras_remote.operators.pathways_proxy_cleanup import PathwaysProxyCleanupOperator
from airflow_keras_remote.operators.run import RunAcceleratorJobOperator
from airflow_keras_remote.operators.stage import RunStageOperator
from airflow_keras_remote.operators.stream_logs import StreamLogsOperator
from airflow_keras_remote.operators.submit import SubmitAcceleratorJobOperator

__all__ = [
    "BuildImageOperator",
    "CleanupJobOperator",
    "CollectGarbageOperator",
    "PathwaysProxyCleanupOperator",
    "PathwaysProxyOperator",
    "RunAcceleratorJobOperator",
    "RunStageOperator",
    "StreamLogsOperator",
    "SubmitAcceleratorJobOperator",
]
