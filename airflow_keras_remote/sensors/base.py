"""The base of our sensors."""

from __future__ import annotations

from typing import Any

from airflow.providers.common.compat.sdk import BaseSensorOperator

from airflow_keras_remote._airflow.handover import handover_seconds

# Long enough for a warm start, which would otherwise cost a whole poke interval.
FIRST_POKE_SECONDS = 8


class UnhurriedSensor(BaseSensorOperator):
    """Is never rescheduled before its last worker is reported gone."""

    def _get_next_poke_interval(self, *args: Any, **kwargs: Any) -> float:
        interval: float = super()._get_next_poke_interval(*args, **kwargs)
        return max(interval, handover_seconds()) if self.reschedule else interval
