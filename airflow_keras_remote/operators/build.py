"""Builds an Image, unless it is cached."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from airflow.providers.common.compat.sdk import AirflowTaskTimeout, Context, XComArg

from airflow_keras_remote._airflow import task_context
from airflow_keras_remote._airflow.arguments import check_literals, parameter_names, refuse_unknown
from airflow_keras_remote._airflow.interruptible import InterruptibleOperator, Killed, resolve_deferrable
from airflow_keras_remote._airflow.task_state import is_active
from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.google_cloud.console import image_url
from airflow_keras_remote.hooks.keras_remote import DEFAULT_CONN_ID, KerasRemoteHook
from airflow_keras_remote.images.builder import RemoteBuild
from airflow_keras_remote.images.image import Image
from airflow_keras_remote.operators.links import BuildLink, ImageLink
from airflow_keras_remote.runtime.protocol import Platform
from airflow_keras_remote.spec.accelerators import Accelerator, parse_accelerator
from airflow_keras_remote.spec.options import check_option
from airflow_keras_remote.spec.pathways import Pathways, ProxyContext, client_image
from airflow_keras_remote.spec.target import Target


def what_to_build(
    image: Image, accelerator: Accelerator, pathways: Pathways | ProxyContext | None, context: Context
) -> tuple[Image, Platform]:
    """A Pathways client has no accelerator of its own."""
    if pathways:
        return client_image(image, pathways, task_context.project(context)), "cpu"
    return image, accelerator.platform


class BuildingOperator(InterruptibleOperator):
    def _check_early(self, context: Context) -> None:
        """Refuse what can be seen to be wrong already, so that the build task before this one can spare itself."""

    def execute_after_build(self, context: Context, event: dict[str, Any]) -> Any:
        with self._as_airflow_failures():
            build = self._services.remote_build(Target(**event["place"]), event["build"], self._log_line)
            # Shown again, folded, because the trigger of a job that follows would overwrite the build's log.
            self._log_line("::group::The build's log")
            self._wait_for_build(context, build)
            self._log_line("::endgroup::")
            build.finish()
            # From the top: the image is in the cache now.
            return self._run(context)

    def _build(self, image: Image, platform: Platform, target: Target, context: Context) -> str:
        builder = self._services.builder(target, self._log_line)
        project, run_time = task_context.project(context), task_context.run_time(context)
        recipe = builder.recipe(image, platform, project, run_time)
        built: str | RemoteBuild | None = None
        while not isinstance(built, str):
            built = builder.build(recipe)
            if isinstance(built, RemoteBuild):
                BuildLink().show(self, context, built.url)
                # The triggerer is never told a secret, so it could not keep one out of the build's log.
                if self._may_defer(task_context.deadline(context)) and not recipe.secrets:
                    self._defer_build(target, built)
                self._wait_for_build(context, built)
                built = built.finish()
        self._log_line(f"The image is {built}.")
        ImageLink().show(self, context, image_url(built))
        return built

    def _wait_for_build(self, context: Context, build: RemoteBuild) -> None:
        try:
            while not build.ended:
                time.sleep(build.poll())
        except (Killed, AirflowTaskTimeout) as interruption:
            state = self._state_after_kill(context) if isinstance(interruption, Killed) else "running"
            # A retry adopts the build.
            if not is_active(state) or task_context.is_last_try(context):
                build.cancel()
            raise

    def _defer_build(self, target: Target, build: RemoteBuild) -> None:
        from airflow_keras_remote.triggers.build import BuildTrigger

        self._defer_to(BuildTrigger(asdict(target), build.handle), "execute_after_build")

    def _tag(self, image: Image, platform: Platform, target: Target, context: Context) -> str:
        builder = self._services.builder(target, lambda _: None)
        project, run_time = task_context.project(context), task_context.run_time(context)
        return builder.recipe(image, platform, project, run_time).tag


class BuildImageOperator(BuildingOperator):
    """
    Build an image once, and return its reference for the ``image`` of any number of jobs.

    :param image: What to build. The default is ``Image()``.
    :param accelerator: Decides which JAX is installed.
    :param pathways: The job's, if it has any: its image needs pathwaysutils, and the servers' version of JAX.
    :param conn_id: The ``keras_remote`` connection that says where images are built and kept.
    :param deferrable: Wait for a remote build in the triggerer.
    """

    template_fields: Sequence[str] = ("conn_id", "accelerator", "pathways")
    operator_extra_links = (BuildLink(), ImageLink())
    ui_color = "#fce8b2"

    def __init__(
        self,
        *,
        image: Image | None = None,
        accelerator: str = "cpu",
        pathways: Pathways | XComArg | None = None,
        conn_id: str = DEFAULT_CONN_ID,
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_unknown(kwargs, parameter_names(type(self)), f"The task {kwargs.get('task_id')!r}")
        super().__init__(**kwargs)
        if not isinstance(image, Image | None):
            raise InvalidJobError(f"BuildImageOperator builds an Image(...). Give {image!r} straight to the job.")
        check_literals({"accelerator": accelerator, "pathways": pathways})
        self.do_xcom_push, self.multiple_outputs = True, False
        self.image = image or Image()
        self.accelerator = accelerator
        self.pathways = pathways
        self.conn_id = conn_id
        self.deferrable = resolve_deferrable(deferrable)

    def _run(self, context: Context) -> str:
        target = KerasRemoteHook(self.conn_id).target()
        match list(self.downstream_list):
            # Only for a single job: a mistake in one must not hold up others that share its image.
            case [BuildingOperator() as job]:
                job._check_early(context)
        accelerator, pathways = parse_accelerator(self.accelerator), check_option("pathways", self.pathways)
        return self._build(*what_to_build(self.image, accelerator, pathways, context), target, context)
