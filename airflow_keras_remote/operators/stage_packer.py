"""Packs each job of a stage: its own call or payload, and each bundle of code once."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from airflow.providers.common.compat.sdk import Context

from airflow_keras_remote._airflow import task_context
from airflow_keras_remote.images.project import Project
from airflow_keras_remote.lifecycle.stage import Part
from airflow_keras_remote.packaging.data import Stager
from airflow_keras_remote.packaging.payload import Payload, defining_file, pack_folder, pack_project
from airflow_keras_remote.packaging.pickling import write_call
from airflow_keras_remote.spec.job_spec import JobSpec
from airflow_keras_remote.spec.options import check_option
from airflow_keras_remote.spec.stage_job import StageJob, payload_json


class StagePacker:
    def __init__(
        self,
        context: Context,
        code: str | os.PathLike[str] | None,
        scratch: Path,
        stager: Stager,
        log: Callable[[str], None],
    ) -> None:
        self._code = code
        self._log_line = log
        self._context = context
        self._scratch = scratch
        self._stager = stager
        self._bundles: dict[Project | None, Payload] = {}

    def pack(self, job: StageJob, shared: JobSpec) -> Part:
        folder, log = Path(tempfile.mkdtemp(dir=self._scratch)), self._log_line
        own: dict[str, Any] = {
            name: f"{uri}/{quote(job.name, safe='').replace('..', '%2E%2E')}"
            for name in ("output_uri", "checkpoint_dir")
            if (uri := getattr(shared, name))
        }
        spec = replace(shared, declared_outputs=list(map(str, job.outputs)), **own)
        if function := job.python_callable:
            project = task_context.project(self._context, defining_file(function))
            kwargs = task_context.with_context_values(function, [], job.payload or {}, self._context, lambda _: None)
            write_call(function, [], kwargs, project.root, folder / "call", self._stager.stage)
            code = self._bundle(project, lambda: pack_project(project, folder, log))
            return Part(job.name, replace(spec, work="function"), replace(code, call=folder / "call"))
        (folder / "payload.json").write_text(payload_json(job))
        inputs = {**spec.inputs, "JOB_PAYLOAD_FILE": self._stager.stage(str(folder / "payload.json"))}
        spec = replace(spec, command=check_option("command", job.command), inputs=inputs)
        if not (shipped := self._code):
            return Part(job.name, spec, Payload())
        return Part(
            job.name,
            spec,
            self._bundle(None, lambda: pack_folder(shipped, task_context.project(self._context), folder, log)),
        )

    def _bundle(self, project: Project | None, pack: Callable[[], Payload]) -> Payload:
        if project not in self._bundles:
            packed = pack()
            self._bundles[project] = replace(packed, code=None, stored_code=self._stager.stage(str(packed.code)))
        return self._bundles[project]
