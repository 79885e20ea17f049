"""A job's records, read from the store into one picture."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

from airflow_keras_remote.formats import decode
from airflow_keras_remote.runtime.protocol import (
    RECORDS,
    Abort,
    AttemptKeys,
    HostExit,
    HostStart,
    Moment,
    encode,
    pod_key,
)
from airflow_keras_remote.runtime.store import Store
from airflow_keras_remote.state.records import BY_HAND, Launch, Outcome, Round, TaskTry

_MAX_RECORD_BYTES = 4 * 1024 * 1024
_RECORD_NAME = re.compile(r"(?P<scope>round|attempt)-(?P<number>\d+)\.(?P<kind>[a-z]+)(\.[\w-]+)?\.json")
_RECORD_TYPES: dict[str, type] = {
    "opened": Round,
    "cancelled": Moment,
    "launch": Launch,
    "created": Moment,
    "started": HostStart,
    "running": Moment,
    "stopping": HostExit,
    "exit": HostExit,
    "abort": Abort,
    "outcome": Outcome,
    "removed": Moment,
    "followed": TaskTry,
    "raised": TaskTry,
}


@dataclass
class Attempt:
    """One launch and all that is known of it. Each field is named for the kind of record that fills it."""

    launch: Launch
    created: Moment | None = None
    started: list[HostStart] = field(default_factory=list)
    running: Moment | None = None
    stopping: list[HostExit] = field(default_factory=list)
    exit: list[HostExit] = field(default_factory=list)
    abort: Abort | None = None
    outcome: Outcome | None = None
    removed: Moment | None = None
    followed: list[TaskTry] = field(default_factory=list)
    raised: list[TaskTry] = field(default_factory=list)

    @property
    def keys(self) -> AttemptKeys:
        return AttemptKeys(self.launch.serial)

    @property
    def image(self) -> str:
        """By digest, where the cluster told it."""
        return (self.outcome and self.outcome.image) or self.launch.image

    @property
    def cancelled_by_hand(self) -> bool:
        return BY_HAND in self.raised

    @property
    def first_failure(self) -> HostExit | None:
        return self.abort.first_failure if self.abort else None


@dataclass
class History:
    rounds: dict[int, Round] = field(default_factory=dict)
    digests: dict[int, str] = field(default_factory=dict)
    """Of each round's record, as it was read."""
    cancelled_rounds: set[int] = field(default_factory=set)
    attempts: list[Attempt] = field(default_factory=list)
    size: int = 0
    """Records are only ever added, so this changes whenever anything does."""

    @property
    def current_round(self) -> Round | None:
        return self.rounds[max(self.rounds)] if self.rounds else None

    @property
    def latest(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def next_serial(self) -> int:
        return self.latest.launch.serial + 1 if self.latest else 1

    def attempts_of(self, round_number: int) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.launch.round == round_number]


class Ledger:
    """Reads and adds to one job's records. A load costs one listing, and one read for each new record."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._known: dict[str, Any] = {}
        self._digests: dict[str, str] = {}

    def load(self) -> History:
        records = self.store.at(RECORDS)
        names = [name for name in map(_RECORD_NAME.fullmatch, records.keys()) if name and name["kind"] in _RECORD_TYPES]
        history = History(size=len(names))
        attempts: dict[int, Attempt] = {}
        for name in sorted(names, key=lambda name: (name["scope"] != "round", name["kind"] != "launch")):
            number, kind = int(name["number"]), name["kind"]
            if name[0] not in self._known:
                data = records.read(name[0], _MAX_RECORD_BYTES) or b""
                self._known[name[0]] = decode(_RECORD_TYPES[kind], data, records.uri(name[0]))
                self._digests[name[0]] = record_digest(data)
            record = self._known[name[0]]
            if kind == "opened":
                history.rounds[number], history.digests[number] = record, self._digests[name[0]]
            elif kind == "cancelled":
                history.cancelled_rounds.add(number)
            # A listing is no snapshot: it can show a record and miss the slightly older one that it belongs to.
            elif kind == "launch" and record.round in history.rounds:
                attempts[number] = Attempt(record)
            elif number in attempts:
                if isinstance(several := getattr(attempts[number], kind), list):
                    several.append(record)
                else:
                    setattr(attempts[number], kind, record)
        history.attempts = [attempts[serial] for serial in sorted(attempts)]
        return history

    def add_to_round(self, number: int, kind: str, record: Round | Moment) -> bool:
        return self.store.create(f"{RECORDS}/round-{number}.{kind}.json", encode(record))

    def add(self, serial: int, kind: str, record: object) -> bool:
        """Add a record to an attempt, unless one of its kind is there, and say whether it was added."""
        subject = ""
        if isinstance(record, TaskTry):
            subject = f"{task_key(record.task_id)}-{record.try_number}"
        elif isinstance(record, HostStart):
            subject = pod_key(record.host, record.uid)
        return self.store.create(AttemptKeys(serial).record(kind, subject), encode(record))


def record_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def task_key(task_id: str) -> str:
    return hashlib.sha256(task_id.encode()).hexdigest()[:10]
