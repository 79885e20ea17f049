"""Judges one run of a benchmark's point, and adds it to the history."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from airflow_keras_remote.errors import KerasRemoteError, did_you_mean
from airflow_keras_remote.metrics.facts import Facts, changes
from airflow_keras_remote.metrics.gate import Check, Gate, check
from airflow_keras_remote.metrics.history import Entry, Head, MetricHistory, Series, digest
from airflow_keras_remote.metrics.readers import Measurements

Recorded = list[tuple[Series, Entry]]
_DIMENSIONS = "(dimensions)"


def record(
    history: MetricHistory,
    point: Series,
    run: Entry,
    measured: Measurements,
    facts: Facts | None,
    gates: Sequence[Gate],
) -> Recorded:
    """
    Add an entry to the point's own series, and to one for each set of dimensions. A run that is there already is
    judged again, as the gates and baselines now stand, and not added.

    :param run: What the entries share. Its status is ``passed`` if the job succeeded.
    """
    run = replace(run, facts=history.save_facts(facts)) if facts else run
    reported = {metric for metrics in measured.values() for metric in metrics}
    gated = {gate.metric for gate in gates}
    names = {" ".join(map("=".join, dimensions)): metrics for dimensions, metrics in measured.items() if dimensions}

    def judge(metrics: dict[str, float], is_points_own: bool, head: Head) -> Entry:
        checks: list[Check] = []
        for gate in gates if run.status == "passed" else ():
            if gate.metric not in reported:
                if is_points_own:
                    missing = check(gate, None, head.good.get(gate.metric, []))
                    checks.append(replace(missing, message=missing.message + did_you_mean(gate.metric, reported)))
            # It may be another series' metric. One that this series has had is missed.
            elif gate.metric in metrics or (metrics and gate.metric in head.good):
                checks.append(check(gate, metrics.get(gate.metric), head.good.get(gate.metric, [])))
        if is_points_own and gates and run.status == "passed":
            # Their own series get no entry, and so would stay green.
            gone = [name for name in head.good_dimensions if name not in names]
            checks += [
                Check(_DIMENSIONS, False, f"Nothing was reported for {name}, as it was before.") for name in gone
            ]
        changed = []
        if facts and head.good_facts not in ("", run.facts):
            before = history.facts(head.good_facts)
            changed = changes(before, facts) if before else ["unknown: the record of that run is missing or damaged"]
        return replace(
            run,
            status=run.status if all(each.passed for each in checks) else "regressed",
            metrics={name: value if math.isfinite(value) else None for name, value in metrics.items()},
            checks=checks,
            gated_dimensions=[name for name in names if is_points_own and gated & names[name].keys()],
            changes=changed,
        )

    recorded = []
    for dimensions, metrics in {(): {}, **measured}.items():
        series = replace(point, dimensions=dict(dimensions))
        recorded.append((series, history.log(series).append(run.id, partial(judge, metrics, not dimensions))[0]))
    return recorded


def accept(history: MetricHistory, series: Series, reason: str) -> Entry | None:
    """Take the series' latest run as its level. Returns None if it has been taken already."""
    log = history.log(series)
    latest = log.head().latest
    if latest is None or latest.status == "accepted":
        return None
    if (
        latest.status in ("failed", "missed")
        or latest.resumed
        or None in (latest.metrics.get(c.metric, 0) for c in latest.checks)
    ):
        raise KerasRemoteError(
            f"The latest run of {series.title} failed, was resumed or has a NaN. Run it again first."
        )
    entry = replace(latest, id=digest([latest.id, "accepted"]), at=time.time(), status="accepted", note=reason)
    return log.append(entry.id, lambda _: entry)[0]


def describe(series: Series, entry: Entry) -> str:
    lines = [f"{series.title}: {entry.status}. {entry.note}".strip()]
    lines += [f"  {'ok' if each.passed else 'FAILED':<7}{each.message}" for each in entry.checks]
    if entry.changes:
        lines += ["  Changed since the last good run:", *(f"    {change}" for change in entry.changes)]
    elif entry.status == "regressed" and any(each.baseline is not None for each in entry.checks):
        lines.append("  The image, packages, code and options are those of the last good run.")
    failed = [each for each in entry.checks if not each.passed]
    if any(each.metric == _DIMENSIONS or (each.baseline and entry.metrics.get(each.metric)) for each in failed):
        lines.append(f"  To take this as the new level: airflow-keras-remote baseline accept {series.id}")
    return "\n".join(lines)
