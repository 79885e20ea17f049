"""What Airflow's side writes to the store. Each record is written once and never changed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from airflow_keras_remote.spec.job_spec import JobSpec
from airflow_keras_remote.spec.target import Target

OutcomeKind = Literal[
    "succeeded", "failed", "out_of_memory", "preempted", "could_not_start", "timed_out", "lost", "cancelled"
]


@dataclass(frozen=True)
class Owner:
    """The task instance that a job belongs to."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    part: str = ""
    """Which job of a stage."""


@dataclass(frozen=True)
class TaskTry:
    task_id: str
    try_number: int
    max_tries: int
    """Airflow changes it when a task is cleared, and at no other time."""


BY_HAND = TaskTry("", 0, 0)
"""Stands for a person at the command line."""


@dataclass(frozen=True)
class Submitter:
    """The try that asks for a round, with what tells a retry from a Clear or a re-created run."""

    by: TaskTry
    is_first_try: bool
    run_started: float
    run_clears: int


@dataclass(frozen=True)
class Round:
    """One version of a job's code and options, with its checkpoints."""

    number: int
    at: float
    owner: Owner
    opener: Submitter
    place: Target
    spec: JobSpec
    payload: str
    code_uri: str | None
    import_paths: list[str]
    settings: dict[str, str] = field(default_factory=dict)
    """The options and arguments as people would read them, with secrets masked, to tell two runs apart."""


@dataclass(frozen=True)
class Launch:
    """
    The decision to run a round once more.

    Serials count a job's launches across its rounds. Only one writer can take a serial, and only after the launch
    before it is over: that is what keeps two attempts from being alive at once.
    """

    serial: int
    round: int
    attempt: int
    at: float
    workload: str
    site: str
    image: str
    start_by: float
    end_by: float


@dataclass(frozen=True)
class Outcome:
    kind: OutcomeKind
    at: float
    cause: str = ""
    host: int | None = None
    detail: str = ""
    exit_code: int | None = None
    scheduled_at: float | None = None
    image: str = ""
    """The digest that ran, where the cluster told."""
    versions: dict[str, str] = field(default_factory=dict)
    rehearsal: bool = False
