"""``Data``, as a DAG writes it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import XComArg
from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.packaging.data import within
from airflow_keras_remote.spec.source import Source

# Only for such objects does Airflow find the tasks that they depend on.
if TYPE_CHECKING or AIRFLOW_V_3_0_PLUS:
    from airflow.sdk.definitions._internal.mixins import ResolveMixin
else:
    from airflow.utils.mixins import ResolveMixin

__all__ = ["Artifact", "Data", "ResolveMixin"]


class Data(Source, ResolveMixin):
    """
    A file or a folder, which arrives in a job as a local path: as a function's argument, or through ``inputs``.

    :param path: On the worker, relative to the DAG file; or a ``gs://`` or ``file://`` URI. It takes a template, or
        another task's output.
    """

    def __init__(self, path: Any) -> None:
        if isinstance(path, bytes | int | float | list | dict | None) or (isinstance(path, str) and not path.strip()):
            raise InvalidJobError(f"Data takes the path or URI of a file or a folder, not {path!r:.100}.")
        super().__init__(os.fspath(path) if isinstance(path, os.PathLike) else path)

    def iter_references(self) -> Iterator[Any]:
        return iter(XComArg.iter_xcom_references(self.uri))

    def resolve(self, context: Any, **_: Any) -> Source:
        uri = context["task"].render_template(self.uri, context)
        if not isinstance(uri, str) or not uri.strip():
            raise InvalidJobError(f"Data needs one path, and {self.uri} gave {uri!r:.100}. Is that task mapped?")
        return Source(uri)


@dataclass(frozen=True)
class Artifact(Data):
    """``uri`` is a job's outputs, until it is resolved."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or self.name[0] == "/" or ".." in self.name.split("/"):
            raise InvalidJobError(f"An artifact is a path within output_dir, such as 'model.keras', not {self.name!r}.")

    def resolve(self, context: Any, **_: Any) -> Source:
        return Source(within(super().resolve(context).uri, self.name.rstrip("/")))
