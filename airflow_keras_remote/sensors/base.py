"""The base of our sensors."""

from __future__ import annotations

from airflow_keras_remote._airflow.handover import handover_seconds
from airflow_keras_remote._airflow.internals import SensorWithLeastInterval

# Long enough for a warm start, which would otherwise cost a whole poke interval.
FIRST_POKE_SECONDS = 8


class UnhurriedSensor(SensorWithLeastInterval):
    """Is never rescheduled before its last worker is reported gone."""

    def _least_interval(self) -> float:
        return handover_seconds() if self.reschedule else 0
