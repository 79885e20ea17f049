"""The page's routes. Airflow puts no login before a plugin's routes, so each asks for the user itself."""

from __future__ import annotations

import json
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Path
from fastapi.responses import HTMLResponse, Response

from airflow_keras_remote._airflow.internals import logged_in_user, readable_dag_ids
from airflow_keras_remote._airflow.known_connections import known_connections
from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.errors import KerasRemoteError
from airflow_keras_remote.metrics.history import MetricHistory
from airflow_keras_remote.runtime.store import StoreError
from airflow_keras_remote.spec.target import Target
from airflow_keras_remote.ui import page
from airflow_keras_remote.ui.paths import airflow_path

MOST_RUNS = 1000
User = Annotated[Any, Depends(logged_in_user())]
app = FastAPI(dependencies=[Depends(logged_in_user())], openapi_url=None)


@app.get("/benchmarks/")
def show_page() -> HTMLResponse:
    return HTMLResponse(page.html(airflow_path()))


@app.get("/benchmarks/series")
def list_series(user: User) -> Response:
    rows, unreadable, damaged = [], [], []
    for conn_id, target in _targets().items():
        try:
            history = MetricHistory(AirflowServices().store(target))
            rows += [page.row(conn_id, each) for each in history.overviews()]
            damaged += [f"{path} of {conn_id}" for path in history.damaged]
        except (KerasRemoteError, StoreError):
            # The cause would name a bucket or an account, which this user may have no right to know.
            unreadable.append(conn_id)
    allowed = readable_dag_ids(user)
    return _json(page.listing([each for each in rows if each["latest"]["dag_id"] in allowed], unreadable, damaged))


@app.get("/benchmarks/series/{conn_id}/{series_id}")
def list_runs(conn_id: str, series_id: Annotated[str, Path(pattern="^[0-9a-f]+$")], user: User) -> Response:
    target, allowed = _targets().get(conn_id), readable_dag_ids(user)
    history = MetricHistory(AirflowServices().store(target)) if target else None
    overview = history and history.overview(series_id)
    if not history or not overview or overview.latest.dag_id not in allowed:
        raise HTTPException(404, "There is no such series.")
    entries = history.log(overview.series).entries(MOST_RUNS)
    return _json(page.runs([entry for entry in entries if entry.dag_id in allowed], history.damaged))


def _json(value: object) -> Response:
    """In ASCII, since a name that a job chose may not be valid Unicode."""
    return Response(json.dumps(value), media_type="application/json")


def _targets() -> dict[str, Target]:
    """One connection for each store."""
    by_storage: dict[str, tuple[str, Target]] = {}
    for conn_id, target in known_connections().items():
        by_storage.setdefault(target.storage, (conn_id, target))
    return dict(by_storage.values())
