"""The commands on metric history."""

from __future__ import annotations

import sys
from argparse import Namespace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import conf
from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS

from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.cli.output import show
from airflow_keras_remote.errors import KerasRemoteError
from airflow_keras_remote.hooks.keras_remote import KerasRemoteHook
from airflow_keras_remote.metrics import recording
from airflow_keras_remote.metrics.history import MetricHistory, Overview
from airflow_keras_remote.metrics.history_files import NewerFormat
from airflow_keras_remote.runtime.store import NotAFile
from airflow_keras_remote.ui import page


def list_baselines(arguments: Namespace) -> None:
    rows = [
        {
            "id": each.series.id,
            "series": each.series.title,
            "status": each.latest.status,
            "runs": each.size,
            "metric": each.metric,
            "latest": each.latest.metrics.get(each.metric),
        }
        for each in _history(arguments).overviews()
    ]
    show(rows, arguments.json, "No benchmark has run yet.")


def accept(arguments: Namespace) -> None:
    history, wanted = _history(arguments), arguments.series
    chosen = [each for each in history.overviews() if each.series.id == wanted]
    # A name takes only what regressed: the level of a healthy series is better known than by its last run.
    chosen = chosen or [
        each for each in history.overviews() if _fits(each, wanted) and each.latest.status == "regressed"
    ]
    if not chosen:
        raise KerasRemoteError(
            f"{wanted!r} is no series' id, and names none that has regressed. See: airflow-keras-remote baseline list"
        )
    entries = ((each, recording.accept(history, each.series, arguments.reason)) for each in chosen)
    rows = [
        {
            "series": each.series.title,
            "run": entry.run_id,
            "metric": each.metric,
            "level": entry.metrics.get(each.metric),
        }
        for each, entry in entries
        if entry
    ]
    show(rows, arguments.json, "There is no new run to accept.")


def report(arguments: Namespace) -> None:
    history = _history(arguments)
    overviews = [each for each in history.overviews() if _fits(each, arguments.only)]
    rows = [page.row(arguments.conn_id, each) for each in overviews]
    replies: dict[str, Any] = {"series": page.listing(rows, [], history.damaged)}
    for row, overview in zip(rows, overviews, strict=True):
        try:
            entries = history.log(overview.series).entries(arguments.runs)
        except (NewerFormat, NotAFile) as error:
            _warn(str(error))
            entries = []
        replies[row["path"]] = page.runs(entries, [path for path in history.damaged if overview.series.id in path])
    url = str(
        conf.get("api" if AIRFLOW_V_3_0_PLUS else "webserver", "base_url", fallback="") or "http://localhost:8080"
    ).rstrip("/")
    Path(arguments.output).write_text(page.html(url, replies), encoding="utf-8")
    print(f"Wrote {len(rows)} series to {arguments.output}.")


def _fits(overview: Overview, pattern: str) -> bool:
    return fnmatchcase(overview.series.benchmark, pattern) or fnmatchcase(overview.series.title, pattern)


def _history(arguments: Namespace) -> MetricHistory:
    return MetricHistory(AirflowServices().store(KerasRemoteHook(arguments.conn_id).target()), _warn)


def _warn(text: str) -> None:
    print(text, file=sys.stderr)
