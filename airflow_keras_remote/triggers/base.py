"""The base of our triggers: when one may fire, and how it hears that its task was killed."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_keras_remote._airflow.handover import handover_seconds

# Airflow closes a trigger's log when it ends, without the lines still in their pipe. A full pipe drains in about 1 s.
_LOG_DRAIN_SECONDS = 5


class WaitingTrigger(BaseTrigger):
    """
    Subclasses wait in ``_wait``, and stop the work of a task that was killed in ``on_kill``.

    The event says only what was awaited. The resumed task finds the verdict as any other reader would.
    """

    def __init__(self, deferred_at: float | None, **awaited: Any) -> None:
        BaseTrigger.__init__(self)
        self.awaited = awaited
        self._deferred_at = time.time() if deferred_at is None else deferred_at
        self._fired = False

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{type(self).__module__}.{type(self).__name__}", {**self.awaited, "deferred_at": self._deferred_at}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            await self._wait()
        except asyncio.CancelledError:
            # Under dag.test() there is no task instance, and this is Ctrl-C.
            if not self.task_instance:
                await self.on_kill()
            raise
        # Nor is there a scheduler to wait for.
        if self.task_instance:
            away = max(time.time() - self._deferred_at, 0)
            await asyncio.sleep(max(handover_seconds() - away, _LOG_DRAIN_SECONDS))
        self._fired = True
        yield TriggerEvent(self.awaited)

    async def cleanup(self) -> None:
        # Before Airflow 3.3, a trigger hears that its task was killed only here.
        if not hasattr(BaseTrigger, "on_kill") and not self._fired:
            await self.on_kill()

    async def _wait(self) -> None:
        raise NotImplementedError
