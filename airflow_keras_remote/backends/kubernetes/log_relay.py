"""Copies a container's log to the store, for a manifest's pods, which have no runner to do it."""

from __future__ import annotations

import time
from datetime import datetime, timedelta

from airflow_keras_remote.backends.kubernetes.api import KubernetesApi
from airflow_keras_remote.lifecycle.backend import Workload
from airflow_keras_remote.runtime.protocol import MAX_LOG_CHUNK_BYTES, HostStart, log_chunk_key, pod_key
from airflow_keras_remote.state.ledger import Ledger

_MAX_READ_BYTES = 32 * MAX_LOG_CHUNK_BYTES
_STAMP_LENGTH = len("2026-01-01T00:00:00.000000000Z")


class LogRelay:
    """Lines keep their timestamps, so the last chunk on the store says where to go on from, whoever wrote it."""

    def __init__(self, api: KubernetesApi, workload: Workload, pod: str, start: HostStart, container: str) -> None:
        self._api = api
        self._pod = pod
        self._container = container
        self._store = workload.store.at(workload.keys.logs(pod_key(start.host, start.uid)))
        self._offset = 0
        self._last_line = b""
        self.finished = False
        Ledger(workload.store).add(workload.launch.serial, "started", start)
        self._find_the_end()

    def copy(self, ended: bool) -> None:
        query = {"container": self._container, "timestamps": "true", "limitBytes": str(_MAX_READ_BYTES)}
        if self._last_line:
            # Inclusive and cut to seconds. A second more allows for stdout and stderr arriving out of order.
            since = datetime.fromisoformat(self._last_line[:19].decode()) - timedelta(seconds=1)
            query["sinceTime"] = f"{since.isoformat()}Z"
        *lines, unfinished = self._api.pod_log(self._pod, **query).split(b"\n")
        if ended and unfinished:
            lines.append(unfinished)
        # The kubelet reports its own troubles in the same reply, with no stamp.
        lines = [line[: MAX_LOG_CHUNK_BYTES - 1] for line in lines if line[:4].isdigit()]
        self.finished = self._append(self._after_last_line(lines)) and ended

    def _after_last_line(self, lines: list[bytes]) -> list[bytes]:
        if self._last_line in lines:
            return lines[len(lines) - lines[::-1].index(self._last_line) :]
        return [line for line in lines if line[:_STAMP_LENGTH] > self._last_line[:_STAMP_LENGTH]]

    def _append(self, lines: list[bytes]) -> bool:
        chunk = bytearray()
        for line in lines:
            if len(chunk) + len(line) >= MAX_LOG_CHUNK_BYTES and not self._store_chunk(chunk):
                return False
            chunk += line + b"\n"
        return not chunk or self._store_chunk(chunk)

    def _store_chunk(self, chunk: bytearray) -> bool:
        if not self._store.create(log_chunk_key(self._offset), bytes(chunk)):
            # Another task has been copying too.
            self._find_the_end()
            return False
        self._advance_past(self._offset, bytes(chunk))
        chunk.clear()
        return True

    def _find_the_end(self) -> None:
        if keys := self._store.keys():
            self._advance_past(int(keys[-1].partition(".")[0]), self._store.read(keys[-1], MAX_LOG_CHUNK_BYTES) or b"")

    def _advance_past(self, offset: int, chunk: bytes) -> None:
        self._offset = offset + len(chunk)
        self._last_line = chunk[:-1].rpartition(b"\n")[2]


def container_start(host: int, pod_uid: str, container: str, has_siblings: bool) -> HostStart:
    return HostStart(host, f"{pod_uid}-{container}", time.time(), container=container if has_siblings else "")
