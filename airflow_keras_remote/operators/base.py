"""The job's options, listed once, and the submission that they describe."""

from __future__ import annotations

import inspect
import os
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar

from airflow.providers.common.compat.sdk import BaseOperatorLink, Context, XComArg

from airflow_keras_remote._airflow import task_context
from airflow_keras_remote._airflow.arguments import check_literals, is_template, parameter_names, refuse_unknown
from airflow_keras_remote._airflow.interruptible import never_retried, resolve_deferrable
from airflow_keras_remote._airflow.settings import readable_settings
from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.hooks.keras_remote import DEFAULT_CONN_ID, KerasRemoteHook
from airflow_keras_remote.images.image import Image
from airflow_keras_remote.lifecycle.rounds import Rounds
from airflow_keras_remote.operators.build import BuildImageOperator, BuildingOperator, what_to_build
from airflow_keras_remote.operators.data import Data
from airflow_keras_remote.operators.following import FollowingOperator
from airflow_keras_remote.operators.links import JOB_LINKS, BuildLink
from airflow_keras_remote.packaging.data import Stager
from airflow_keras_remote.packaging.payload import Payload, defining_file, pack_folder, pack_function
from airflow_keras_remote.packaging.pickling import write_call
from airflow_keras_remote.runtime.protocol import Platform
from airflow_keras_remote.spec.job_spec import JobSpec, SlotPool, Work, build_spec, check_together
from airflow_keras_remote.spec.manifest import load_manifest
from airflow_keras_remote.spec.options import OPTIONS, check_option
from airflow_keras_remote.spec.pathways import Pathways, with_images
from airflow_keras_remote.spec.target import Target
from airflow_keras_remote.state.context import JobContext

_Seconds = float | timedelta | str
_NOT_FOR_MANIFESTS = {
    "accelerator": "cpu",
    "num_slices": 1,
    **dict.fromkeys(("capacity", "queue_name", "priority_class", "workload", "pathways")),
    **dict.fromkeys(
        ("num_hosts", "image", "env", "secrets", "inputs", "container_resources", "checkpoint_dir", "pod_override")
    ),
}


class JobOperator(BuildingOperator, FollowingOperator):
    """
    The options of every way to submit a job. All but ``python_callable`` and ``deferrable`` take templates.

    The work is exactly one of ``python_callable``, ``command`` and ``body``.

    :param python_callable: A function. It travels with its project's files, and needs no Airflow in the image.
    :param command: A list is run as it is, and a string by the shell.
    :param code: A folder to ship with a command, and to run it in; relative to the DAG file.
    :param body: A whole Job manifest, as a dict or a YAML file, which is run without our runner.
    :param conn_id: The ``keras_remote`` connection that says where the job runs.
    :param accelerator: ``"cpu"``, a TPU such as ``"v6e-8"``, or one host's GPUs such as ``"a100x4"``.
    :param num_hosts: For CPU and GPU jobs. A TPU's shape sets its own.
    :param num_slices: How many slices of that TPU shape.
    :param capacity: ``"spot"``, ``"flex-start"``, ``"reservation:NAME"`` or ``"reservation:PROJECT/NAME"``.
    :param queue_name: A Kueue LocalQueue.
    :param priority_class: In a queue, a WorkloadPriorityClass of Kueue's. Otherwise the pods' PriorityClass.
    :param workload: ``"job"``, ``"jobset"`` or ``"lws"``. By default a Job, unless the job needs a JobSet.
    :param pathways: ``Pathways(...)`` for servers of the job's own, or the output of a proxy to a shared service.
    :param image: An ``Image`` to build, or the reference of a container image. The default is ``Image()``.
    :param env: Environment variables.
    :param secrets: More of them, by reference: ``"variable:NAME"``, ``"connection:ID"`` or ``"k8s:secret/key"``.
    :param inputs: Files or folders, as ``{"NAME": Data(...)}``. Each variable holds a local path in the job.
    :param container_resources: The request and limit of each host, such as ``{"cpu": "2", "memory": "4Gi"}``.
    :param start_timeout: How long an attempt may wait for all its hosts.
    :param run_timeout: How long an attempt may run.
    :param max_preemptions: How often to restart after losing a host, without using one of Airflow's retries.
    :param output_uri: A folder for the outputs, in place of one of the attempt's own.
    :param checkpoint_dir: A folder for checkpoints, in place of one that a Clear leaves behind.
    :param pod_override: A pod, or part of one, that is merged last. The job's container is named ``base``.
    :param deferrable: Wait in the triggerer. The default is Airflow's ``[operators] default_deferrable``.
    """

    # No template_ext: a command's arguments often end in .sh or .yaml, and are not Airflow's to load.
    template_fields: Sequence[str] = ("conn_id", "op_args", "op_kwargs", "code", "body", *OPTIONS)
    template_fields_renderers: ClassVar[dict[str, str]] = {"op_args": "py", "op_kwargs": "py", "body": "yaml"}
    shallow_copy_attrs: Sequence[str] = ("python_callable", "op_args", "op_kwargs")
    operator_extra_links: Collection[BaseOperatorLink] = (BuildLink(), *JOB_LINKS)
    ui_color = "#f4c7c3"
    _slots: SlotPool | None = None

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any] | None = None,
        op_args: Collection[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        command: str | Sequence[Any] | None = None,
        code: str | os.PathLike[str] | None = None,
        body: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        conn_id: str = DEFAULT_CONN_ID,
        accelerator: str = "cpu",
        num_hosts: int | str | None = None,
        num_slices: int | str = 1,
        capacity: str | None = None,
        queue_name: str | None = None,
        priority_class: str | None = None,
        workload: str | None = None,
        pathways: Pathways | XComArg | Mapping[str, Any] | None = None,
        image: Image | str | XComArg | None = None,
        env: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        inputs: Mapping[str, Data] | None = None,
        container_resources: Mapping[str, Any] | None = None,
        start_timeout: _Seconds = 3600,
        run_timeout: _Seconds = 24 * 3600,
        max_preemptions: int | str = 3,
        output_uri: str | None = None,
        checkpoint_dir: str | None = None,
        pod_override: Any = None,
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_unknown(kwargs, parameter_names(type(self)), f"The task {kwargs.get('task_id')!r}")
        super().__init__(**kwargs)
        self.python_callable = python_callable
        self.op_args = op_args or ()
        self.op_kwargs = op_kwargs or {}
        self.command = command
        self.code = code
        self.body = body
        self.conn_id = conn_id
        self.accelerator = accelerator
        self.num_hosts = num_hosts
        self.num_slices = num_slices
        self.capacity = capacity
        self.queue_name = queue_name
        self.priority_class = priority_class
        self.workload = workload
        self.pathways = pathways
        self.image = image
        self.env = env
        self.secrets = secrets
        self.inputs = inputs
        self.container_resources = container_resources
        self.start_timeout = start_timeout
        self.run_timeout = run_timeout
        self.max_preemptions = max_preemptions
        self.output_uri = output_uri
        self.checkpoint_dir = checkpoint_dir
        self.pod_override = pod_override
        self.deferrable = resolve_deferrable(deferrable)
        # Rendering replaces the reference to the build task with that task's result.
        built_by = getattr(image, "operator", None)
        self._built_from = built_by.image if isinstance(built_by, BuildImageOperator) else None
        if body is not None:
            self._drop_inherited_options(kwargs.get("default_args") or {})
        # A mapped task is made only when it runs.
        with never_retried():
            options = {name: getattr(self, name) for name in OPTIONS} | {"image": self._built_from or self.image}
            check_together(check_literals(options), self._work())

    def _drop_inherited_options(self, default_args: Mapping[str, Any]) -> None:
        """A DAG's defaults are for its other jobs. Only what is given for a manifest itself is a mistake."""
        for name, unset in _NOT_FOR_MANIFESTS.items():
            if name in default_args and getattr(self, name) == default_args[name]:
                setattr(self, name, unset)

    def _work(self) -> Work:
        given = [name for name in ("python_callable", "command", "body") if getattr(self, name) is not None]
        if len(given) != 1:
            raise InvalidJobError(
                f"Give exactly one of python_callable, command and body, not {' and '.join(given) or 'none'}."
            )
        if self.code is not None and self.command is None:
            raise InvalidJobError("code ships a folder for a command. A function's project is shipped by itself.")
        if self.python_callable is not None:
            if not callable(self.python_callable) or hasattr(self.python_callable, "operator_class"):
                raise InvalidJobError("python_callable must be a plain function, not called and not under @task.")
            if inspect.isgeneratorfunction(self.python_callable) or inspect.isasyncgenfunction(self.python_callable):
                raise InvalidJobError("python_callable yields, so calling it would run nothing. Return a list instead.")
            return "function"
        if self.op_args or self.op_kwargs:
            raise InvalidJobError("op_args and op_kwargs are for a python_callable. Use the command itself, or env.")
        if self.command is not None:
            return "command"
        if clashes := [name for name, unset in _NOT_FOR_MANIFESTS.items() if (getattr(self, name) or unset) != unset]:
            raise InvalidJobError(f"A manifest is run as it is written, so put {clashes[0]} in body itself.")
        return "manifest"

    def _time_limit(self) -> timedelta | None:
        """The execution_timeout of the task that follows the job to its end."""
        raise NotImplementedError

    def _check_early(self, context: Context) -> None:
        if self.python_callable and not isinstance(self.op_args, XComArg) and not isinstance(self.op_kwargs, XComArg):
            # This task's templates have not been rendered, and the tasks that they wait for may not have run.
            args = [None if is_template(value) else value for value in self.op_args]
            kwargs = {name: value for name, value in self.op_kwargs.items() if not is_template(value)}
            root = task_context.project(context, defining_file(self.python_callable)).root
            with tempfile.NamedTemporaryFile() as scratch:
                write_call(self.python_callable, args, kwargs, root, Path(scratch.name))

    def _submit(self, context: Context) -> JobContext:
        """Adopt the job's round, or check, pack and build everything for a new one. Nothing is launched yet."""
        target, services = KerasRemoteHook(self.conn_id).target(), self._services
        rounds = Rounds(target, task_context.owner(context), task_context.submitter(context), services)
        if adopted := rounds.adopt():
            self._log_line(f"This is a retry, so it carries on with {adopted.name} and its stored code and options.")
            return adopted
        rounds.cancel_current(self._log_line)
        spec, stager = self._accepted_spec(target, context)
        with tempfile.TemporaryDirectory(prefix="keras-remote-") as scratch:
            payload = self._pack(context, Path(scratch), stager)
            # The image that ran is recorded by itself.
            settings = readable_settings(
                {name: getattr(self, name) for name in JobOperator.template_fields if name != "image"}
            )
            return rounds.open(self._with_image(spec, target, context), payload, settings)

    def _accepted_spec(self, target: Target, context: Context) -> tuple[JobSpec, Stager]:
        """Make every check that needs no image, and put the job's inputs within its reach."""
        options = {name: check_option(name, getattr(self, name)) for name in OPTIONS}
        spec = self._services.backend(target).accept(self._spec(options, context))
        if spec.pathways and not target.rehearses:
            image = self._built_from or options["image"] or Image()
            jax = None if isinstance(image, str) else self._build_target(image, spec, context)[0]._pathways_jax
            spec = replace(spec, pathways=with_images(spec.pathways, jax, target))
        for reference in spec.secrets.values():
            if not reference.startswith("k8s:"):
                self._services.secret(reference)
        stager = Stager(target, self._services, task_context.project(context).folder, self._log_line)
        inputs = {name: stager.stage(data.uri) for name, data in (options["inputs"] or {}).items()}
        return replace(spec, inputs=inputs), stager

    def _spec(self, options: dict[str, Any], context: Context) -> JobSpec:
        manifest = None
        if self.body is not None:
            folder = task_context.project(context).folder
            manifest = load_manifest(self.body, folder, lambda text: self.render_template(text, context))
        limit = self._time_limit()
        spec = build_spec(options, self._work(), manifest, limit.total_seconds() if limit else None)
        return replace(spec, image=options["image"] if isinstance(options["image"], str) else "", slots=self._slots)

    def _pack(self, context: Context, scratch: Path, stager: Stager) -> Payload:
        if function := self.python_callable:
            args = list(self.op_args)
            kwargs = task_context.with_context_values(function, args, self.op_kwargs, context, self._log_line)
            project = task_context.project(context, defining_file(function))
            return pack_function(function, args, kwargs, project, scratch, self._log_line, stager.stage)
        return (
            pack_folder(self.code, task_context.project(context), scratch, self._log_line) if self.code else Payload()
        )

    def _build_target(self, image: Image, spec: JobSpec, context: Context) -> tuple[Image, Platform]:
        return what_to_build(image, spec.accelerator, spec.pathways or spec.proxy, context)

    def _with_image(self, spec: JobSpec, target: Target, context: Context) -> JobSpec:
        return spec if spec.work == "manifest" else replace(spec, image=self._resolve_image(spec, target, context))

    def _resolve_image(self, spec: JobSpec, target: Target, context: Context) -> str:
        image = check_option("image", self.image)
        if not isinstance(image, str):
            return self._build(*self._build_target(image or Image(), spec, context), target, context)
        if (
            self._built_from
            and self._tag(*self._build_target(self._built_from, spec, context), target, context) not in image
        ):
            raise InvalidJobError(
                f"{image} was built from other requirements, or for another accelerator, than this job has now. "
                "Clear the build task too. It needs the job's own accelerator and pathways."
            )
        return self._services.pin(target, image)
