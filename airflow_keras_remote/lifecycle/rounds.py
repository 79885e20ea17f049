"""Opens a job's next round, or adopts the one it has."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from airflow_keras_remote.errors import ConfigurationError, JobCancelledError, UnavailableError
from airflow_keras_remote.lifecycle.backend import JobServices
from airflow_keras_remote.lifecycle.decide import adopts_current_round, is_overtaken
from airflow_keras_remote.lifecycle.job import Job
from airflow_keras_remote.packaging.payload import Payload
from airflow_keras_remote.runtime.protocol import CALL, CODE, encode
from airflow_keras_remote.spec.options import JobSpec
from airflow_keras_remote.spec.target import Target
from airflow_keras_remote.state.context import JobContext, job_folder, job_name
from airflow_keras_remote.state.history import History, Ledger, record_digest
from airflow_keras_remote.state.records import Owner, Round, Submitter


class Rounds:
    def __init__(self, target: Target, owner: Owner, submitter: Submitter, services: JobServices) -> None:
        self._target = target
        self._owner = owner
        self._submitter = submitter
        self._services = services
        self._name = job_name(target.storage, owner)
        self._ledger = Ledger(services.store(target).at(job_folder(self._name)))

    def current(self) -> JobContext | None:
        return self._context(self._ledger.load())

    def adopt(self) -> JobContext | None:
        """Return the current round, if this try is to carry on with it."""
        history = self._ledger.load()
        return self._context(history) if adopts_current_round(history, self._submitter) else None

    def _context(self, history: History) -> JobContext | None:
        if not (current := history.current_round):
            return None
        return JobContext(self._name, current.number, current.place, history.digests[current.number])

    def is_overtaken(self) -> bool:
        return is_overtaken(self._ledger.load(), self._submitter)

    def cancel_current(self, log: Callable[[str], None]) -> None:
        """Stop what the round before still runs, now: the next may take long to build, or never open."""
        history = self._ledger.load()
        current = history.current_round
        if current and history.latest and not history.latest.outcome and not is_overtaken(history, self._submitter):
            log("Stopping the job that an earlier try left running.")
            job = Job(JobContext(self._name, current.number, current.place), self._services, log)
            # Its cluster may be what was wrong. The new round's follower tries again.
            with contextlib.suppress(ConfigurationError, UnavailableError):
                job.stop(self._submitter.by, "cancelled", "A new round replaced it.")

    def open(self, spec: JobSpec, payload: Payload, settings: dict[str, str] | None = None) -> JobContext:
        """Store a new round. The first to follow it stops whatever the round before still runs."""
        # A folder no rival shares, filled before the record, so a round never names half of its files.
        folder = f"rounds/{os.urandom(4).hex()}"
        for key, path in ((CODE, payload.code), (CALL, payload.call)):
            if path:
                self._ledger.store.upload(f"{folder}/{key}", path)
        while True:
            history = self._ledger.load()
            if is_overtaken(history, self._submitter):
                raise JobCancelledError("A later try of this task has submitted the job, so this one does not.")
            number = max(history.rounds, default=0) + 1
            opened = Round(
                number=number,
                at=time.time(),
                owner=self._owner,
                opener=self._submitter,
                place=self._target,
                spec=spec,
                payload=folder,
                code_uri=self._ledger.store.uri(f"{folder}/{CODE}") if payload.code else payload.stored_code,
                import_paths=payload.import_paths,
                settings=settings or {},
                data_since=payload.data_since,
            )
            if self._ledger.add_to_round(number, "opened", opened):
                return JobContext(self._name, number, self._target, record_digest(encode(opened)))
