"""
How long a task must stay out of the queue once it has given up its worker.

The scheduler fails a task that is queued again, in the same try, before the executor has reported that its last
worker ended: "finished with state success, but the task instance's state attribute is queued". Nothing tells a task
when that report has arrived, so all it can do is leave time for it.
"""

from __future__ import annotations

from airflow.providers.common.compat.sdk import conf

# For the worker to upload its log, and for the executor to report.
_REPORT_SECONDS = 10
_RESUME_SECONDS = 10


def handover_seconds() -> float:
    # A supervisor may sleep for a whole heartbeat before it sees that its task has exited.
    return float(conf.get("workers", "min_heartbeat_interval", fallback="5")) + _REPORT_SECONDS


def can_be_back_within(seconds: float) -> bool:
    """Whether a task that defers now can be on a worker again in time."""
    return seconds > handover_seconds() + _RESUME_SECONDS
