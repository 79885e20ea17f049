"""Finds what a deployment has left behind."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Protocol

from airflow_keras_remote.errors import KerasRemoteError
from airflow_keras_remote.lifecycle.backend import JobServices
from airflow_keras_remote.lifecycle.decide import Caller, Wait
from airflow_keras_remote.lifecycle.job import Job
from airflow_keras_remote.lifecycle.watch import watch
from airflow_keras_remote.packaging.data import DATA, USED
from airflow_keras_remote.runtime.store import Store, StoreError
from airflow_keras_remote.spec.target import Target
from airflow_keras_remote.state import catalog
from airflow_keras_remote.state.catalog import context_at
from airflow_keras_remote.state.context import JobContext, job_folder
from airflow_keras_remote.state.history import History
from airflow_keras_remote.state.records import BY_CLIENT, Owner

DEFAULT_RETENTION = timedelta(days=30)
_SETTLER = Caller(BY_CLIENT, "finished", role="settle")
FAILED = "Could not remove"
# Data is stored before the image is built, and so this long, at most, before the round that uses it.
_LONGEST_BUILD_SECONDS = 86400


class Runs(Protocol):
    """What Airflow knows."""

    def has_ended(self, owner: Owner) -> bool | None:
        """Whether the owner's DAG run is over. None for one that is not known, which may be another Airflow's."""

    def state(self, owner: Owner, task_id: str) -> str | None: ...

    def is_active(self, owner: Owner, task_id: str) -> bool: ...


@dataclass(frozen=True)
class Garbage:
    kind: str
    name: str
    reason: str
    remove: Callable[[], object] | None
    """None for what cannot be judged."""


def collect(target: Target, services: JobServices, runs: Runs, retention: float, dry_run: bool) -> list[dict[str, str]]:
    """Remove it all, and return a row for each. One that will not go does not keep the others."""
    rows = []
    for garbage in _find(target, services, runs, retention):
        row = {"action": "Would remove", "kind": garbage.kind, "name": garbage.name, "reason": garbage.reason}
        try:
            if garbage.remove is None:
                row["action"] = FAILED
            elif not dry_run:
                garbage.remove()
                row["action"] = "Removed"
        except (KerasRemoteError, StoreError) as error:
            row |= {"action": FAILED, "reason": str(error)}
        rows.append(row)
    return rows


def _find(target: Target, services: JobServices, runs: Runs, retention: float) -> Iterator[Garbage]:
    storage, now = services.store(target), time.time()
    # The cluster before the store: a workload's record is older than it, so none can seem to lack one.
    workloads = services.backend(target).workloads()
    histories, unreadable = catalog.histories(storage)
    for name, problem in unreadable.items():
        yield Garbage("job", name, problem, None)
    # A retry or a Clear uses the data of any job whose files are kept.
    in_use_since = 0 if unreadable else math.inf
    for name, history in histories.items():
        opened = history.rounds[max(history.rounds)]
        if catalog.is_live(history) and opened.owner.is_client:
            if _client_job_is_over(history, now):
                job = Job(context_at(target, name, history), services, lambda _: None)
                yield Garbage("job", name, "it has ended, and no Client follows it", partial(job.advance, _SETTLER))
        elif catalog.is_live(history):
            if _is_abandoned(history, runs):
                job = Job(JobContext(name, opened.number, opened.place), services, lambda _: None)
                yield Garbage("job", name, f"its task {opened.owner.task_id} has ended", partial(_stop, job, runs))
        elif now > catalog.last_change(history) + retention and _has_ended(opened.owner, runs) is not False:
            yield Garbage("files", name, "past the retention", storage.at(job_folder(name)).delete_all)
            continue
        in_use_since = min(in_use_since, opened.data_since or opened.at)

    live = {each.latest.launch.workload for each in histories.values() if each.latest and catalog.is_live(each)}
    for workload in workloads:
        if workload.is_proxy:
            if workload.has_ended or runs.has_ended(workload.owner):
                yield Garbage("proxy", workload.name, "it has expired, or its DAG run is over", workload.delete)
        elif workload.name not in live and workload.job_name not in unreadable and _has_ended(workload.owner, runs):
            yield Garbage("workload", workload.name, "no live job has it", workload.delete)

    for name in storage.at(DATA).folders():
        data = storage.at(f"{DATA}/{name}")
        used = float(data.read(USED, 64) or now)
        if used < min(now - retention, in_use_since - _LONGEST_BUILD_SECONDS):
            yield Garbage("data", name, "unused for the retention", partial(_delete_data, data))


def _has_ended(owner: Owner, runs: Runs) -> bool | None:
    """A Client's job has no DAG run that could still need it."""
    return owner.is_client or runs.has_ended(owner)


def _client_job_is_over(history: History, now: float) -> bool:
    """Nobody need follow a Client's job, so it is left alone for as long as it may be at work."""
    attempt = history.latest
    assert attempt
    never_started = not attempt.running and now > attempt.launch.start_by
    told_to_stop = any(ending.status == "interrupted" for ending in attempt.exit)
    ended = attempt.outcome or not isinstance(watch(history, attempt.launch.round, now), Wait)
    return bool(ended or never_started or told_to_stop)


def _is_abandoned(history: History, runs: Runs) -> bool:
    assert history.latest
    owner = history.rounds[history.latest.launch.round].owner
    if any(
        runs.is_active(owner, task_id) for task_id in {owner.task_id, *(by.task_id for by in history.latest.followed)}
    ):
        return False
    # A submit that has succeeded has steps still to come, for as long as its run lasts.
    if runs.state(owner, owner.task_id) in ("failed", "skipped", "upstream_failed"):
        return True
    ended = runs.has_ended(owner)
    return time.time() > history.latest.launch.end_by if ended is None else ended


def _stop(job: Job, runs: Runs) -> None:
    """Asked once more, since the task may have been cleared meanwhile."""
    if _is_abandoned(job.load(), runs):
        job.clean_up(is_active=lambda _: False)


def _delete_data(data: Store) -> None:
    # First, so that nobody takes what remains for a whole copy.
    data.delete(USED)
    data.delete_all()
