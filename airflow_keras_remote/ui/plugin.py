"""Adds the Benchmarks page to Airflow 3. Every task loads this module, so the page itself is loaded on first use."""

from __future__ import annotations

from typing import Any, ClassVar

from airflow.providers.common.compat.sdk import AirflowPlugin

from airflow_keras_remote.ui.paths import airflow_path

_PREFIX = "/keras-remote"


class _LazyApp:
    async def __call__(self, *request: Any) -> None:
        from airflow_keras_remote.ui.app import app

        await app(*request)


class KerasRemotePlugin(AirflowPlugin):
    name = "keras_remote"
    fastapi_apps: ClassVar[list[Any]] = [{"name": "Keras Remote", "app": _LazyApp(), "url_prefix": _PREFIX}]  # type: ignore[misc]
    external_views: ClassVar[list[Any]] = [  # type: ignore[misc]
        {
            "name": "Benchmarks",
            "destination": "nav",
            "url_route": "benchmarks",
            "href": f"{airflow_path()}{_PREFIX}/benchmarks/",
        }
    ]
