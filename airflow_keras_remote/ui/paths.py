"""Where the pages are served."""

from __future__ import annotations

from urllib.parse import urlsplit

from airflow.providers.common.compat.sdk import conf


def airflow_path() -> str:
    """What comes before Airflow's own paths, where it is not at the root of its host."""
    return str(urlsplit(conf.get("api", "base_url", fallback="")).path).rstrip("/")
