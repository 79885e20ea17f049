"""Pathways: servers of a job's own, or a proxy to a shared service that several tasks use."""

from airflow_keras_remote.pathways.client import connect
from airflow_keras_remote.pathways.group import PathwaysProxy
from airflow_keras_remote.spec.pathways import Pathways

__all__ = ["Pathways", "PathwaysProxy", "connect"]
