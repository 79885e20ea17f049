"""The jobs on a store, for people and for the janitor."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from airflow_keras_remote.errors import ConfigurationError
from airflow_keras_remote.runtime.store import Store
from airflow_keras_remote.spec.target import Target
from airflow_keras_remote.state.context import JobContext, job_folder
from airflow_keras_remote.state.history import History, Ledger


def job_names(storage: Store) -> list[str]:
    return storage.at(job_folder("")).folders()


def histories(storage: Store) -> tuple[dict[str, History], dict[str, str]]:
    """Return each job's history, once it has a round; and for those whose records cannot be read, why."""
    names, unreadable = job_names(storage), {}

    def load(name: str) -> History:
        try:
            return Ledger(storage.at(job_folder(name))).load()
        except ConfigurationError as error:
            unreadable[name] = str(error)
            return History()

    with ThreadPoolExecutor(16) as threads:
        loaded = list(threads.map(load, names))
    return {name: history for name, history in zip(names, loaded, strict=True) if history.rounds}, unreadable


def context_at(target: Target, name: str, history: History) -> JobContext:
    """Return a context for the job's latest round that reaches it with the caller's own credentials."""
    opened = history.rounds[max(history.rounds)]
    reached = replace(target, namespace=opened.place.namespace)
    return JobContext(name, opened.number, reached, history.digests[opened.number])


def is_live(history: History) -> bool:
    return history.latest is not None and not history.latest.removed


def last_change(history: History) -> float:
    times = [each.at for each in history.rounds.values()]
    times += [(attempt.outcome or attempt.launch).at for attempt in history.attempts]
    return max(times)
