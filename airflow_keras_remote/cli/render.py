"""Prints the manifests of a DAG's task, with no cluster."""

from __future__ import annotations

import contextlib
import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from airflow_keras_remote._airflow.arguments import defaults_of, is_template
from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.backends.kubernetes.api import Manifest
from airflow_keras_remote.backends.kubernetes.proxy import proxy_manifest
from airflow_keras_remote.backends.kubernetes.workloads import chain, companions
from airflow_keras_remote.errors import ConfigurationError, KerasRemoteError
from airflow_keras_remote.hooks.keras_remote import KerasRemoteHook
from airflow_keras_remote.images.image import Image
from airflow_keras_remote.images.project import find_project
from airflow_keras_remote.lifecycle.backend import Workload, for_rehearsal
from airflow_keras_remote.lifecycle.proxy import proxy_context, proxy_spec
from airflow_keras_remote.operators import PathwaysProxyOperator
from airflow_keras_remote.operators.base import JobOperator
from airflow_keras_remote.spec.job_spec import build_spec
from airflow_keras_remote.spec.manifest import load_manifest
from airflow_keras_remote.spec.options import OPTIONS, check_option
from airflow_keras_remote.spec.pathways import client_image, with_images
from airflow_keras_remote.spec.proxy import PROXY_OPTIONS, check_proxy_option
from airflow_keras_remote.spec.target import Target
from airflow_keras_remote.state.context import job_folder, job_name, workload_name
from airflow_keras_remote.state.records import Launch, Owner, Round, Submitter, TaskTry

_ANY_CLUSTER = Target("gke", "gs://bucket/prefix")


def render(arguments: Namespace) -> None:
    path = Path(arguments.file).resolve()
    task = _find_task(path, arguments.task)
    target, owner = _target(arguments.conn_id or task.conn_id), Owner(task.dag_id, "RUN", task.task_id, -1)
    if isinstance(task, PathwaysProxyOperator):
        options = _known(task, PROXY_OPTIONS, check_proxy_option)
        manifests = [proxy_manifest(proxy_spec(options, proxy_context(options, target, owner), owner))]
    else:
        manifests = _job_manifests(task, target, owner, path)
    # Through JSON, so that YAML makes no aliases of what the manifests share.
    text = json.dumps(manifests, indent=2)
    print(text if arguments.json else yaml.safe_dump_all(json.loads(text), sort_keys=False), end="\n" * arguments.json)


def _job_manifests(task: JobOperator, target: Target, owner: Owner, path: Path) -> list[Manifest]:
    options = _known(task, [name for name in OPTIONS if name not in ("image", "inputs")], check_option)
    image = task._built_from or task.image or Image()
    manifest = None if task.body is None else load_manifest(task.body, path.parent, str)
    spec = build_spec(options, task._work(), manifest, None)
    spec = for_rehearsal(spec) if target.rehearse else spec
    if spec.pathways and not target.rehearse:
        project = find_project(path, path.parent)
        jax = client_image(image, spec.pathways, project)._pathways_jax if isinstance(image, Image) else None
        spec = replace(spec, pathways=with_images(spec.pathways, jax, target))
    name = job_name(target.storage, owner)
    opened = Round(1, 0, owner, Submitter(TaskTry(owner.task_id, 1, 0), True, 0, 0), target, spec, "rounds/1", None, [])
    reference, lifetime = image if isinstance(image, str) else "IMAGE", spec.start_timeout + spec.run_timeout
    launch = Launch(1, 1, 1, 0, workload_name(name, 1, spec.longest_name), "", reference, spec.start_timeout, lifetime)
    workload = Workload(name, opened, launch, AirflowServices().store(target).at(job_folder(name)))
    # The others hold only the runner and the secrets.
    services = [each for each in companions(workload, {}) if each[0] == "services"]
    return [each for _, each in (*chain(workload), *services)]


def _known(task: Any, names: Any, check: Any) -> dict[str, Any]:
    """A template that is fine as text stays so. Any other gives way to the option's default."""
    options = {}
    for name in names:
        try:
            options[name] = check(name, getattr(task, name))
        except KerasRemoteError:
            if not is_template(getattr(task, name)) or name not in defaults_of(type(task)):
                raise
            print(f"{name} is known only when the task runs, so its default is shown.", file=sys.stderr)
            options[name] = check(name, defaults_of(type(task))[name])
    return options


def _target(conn_id: str) -> Target:
    try:
        target = KerasRemoteHook(conn_id).target()
    except ConfigurationError:
        target = None
    if target is None or target.backend == "local":
        print(f"{conn_id} is no cluster's connection, so this is for any GKE cluster.", file=sys.stderr)
        return _ANY_CLUSTER
    return target


def _find_task(path: Path, task_id: str) -> JobOperator | PathwaysProxyOperator:
    tasks = {task.task_id: task for dag in _dags_in(path) for task in dag.tasks if _makes_manifests(task)}
    for name in (task_id, *(f"{task_id}.{step}" for step in ("submit", "run", "deploy"))):
        if name in tasks:
            task = tasks[name]
            if isinstance(task, JobOperator | PathwaysProxyOperator):
                return task
            raise KerasRemoteError(f"{name} is mapped, so its options are known only when it runs.")
    raise KerasRemoteError(f"{path.name} has no job or proxy {task_id!r}. It has: {', '.join(tasks) or 'none'}.")


def _makes_manifests(task: Any) -> bool:
    kind = task.operator_class
    return isinstance(kind, type) and issubclass(kind, JobOperator | PathwaysProxyOperator)


def _dags_in(path: Path) -> list[Any]:
    try:
        from airflow.dag_processing.dagbag import DagBag
    except ImportError:
        from airflow.models.dagbag import DagBag  # type: ignore[no-redef]

    if not path.is_file():
        raise KerasRemoteError(f"There is no file {path}.")
    sys.path.insert(0, str(path.parent))
    with contextlib.redirect_stdout(sys.stderr):
        bag = DagBag(path, safe_mode=False)
    for error in bag.import_errors.values():
        raise KerasRemoteError(f"{path} cannot be loaded:\n{error}")
    return [dag for dag in bag.dags.values() if Path(dag.fileloc) == path]
