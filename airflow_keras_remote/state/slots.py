"""Caps how many jobs of one name are alive at once, whichever tasks, runs and workers they belong to."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_keras_remote.formats import decode
from airflow_keras_remote.runtime.protocol import STOP_GRACE_SECONDS, Abort, AttemptKeys, encode
from airflow_keras_remote.runtime.store import Store
from airflow_keras_remote.spec.options import SlotPool
from airflow_keras_remote.state.context import job_folder
from airflow_keras_remote.state.records import Launch

# A claim that has led to no launch for this long belongs to a task that died.
_CLAIM_SECONDS = 120
_RECORD_BYTES = 1024 * 1024


@dataclass(frozen=True)
class _Claim:
    job: str
    serial: int
    at: float


def claim_slot(storage: Store, pool: SlotPool, job: str, serial: int, now: float) -> bool:
    """
    Take a slot for an attempt that is about to be launched, and say whether there was one.

    A slot is never given back: it is free once its attempt is gone. Each taking has the next number, and so one winner.
    """
    slots = [storage.at(f"slots/{pool.name}/{number}") for number in range(pool.size)]
    for slot, (turn, claim) in zip(slots, map(_holder, slots), strict=True):
        is_ours = claim is not None and (claim.job, claim.serial) == (job, serial)
        if claim and not is_ours and not _is_over(storage, claim, now):
            continue
        # Asked again, because a slow taker may have been given a number that had been used and tidied away.
        if slot.create(f"{turn + 1:012d}", encode(_Claim(job, serial, now))) and _holder(slot)[0] == turn + 1:
            slot.delete(f"{turn - 1:012d}")
            return True
    return False


def _holder(slot: Store) -> tuple[int, _Claim | None]:
    while keys := slot.keys():
        if data := slot.read(keys[-1], _RECORD_BYTES):
            return int(keys[-1]), decode(_Claim, data, slot.uri(keys[-1]))
    return 0, None


def _is_over(storage: Store, claim: _Claim, now: float) -> bool:
    job, keys = storage.at(job_folder(claim.job)), AttemptKeys(claim.serial)
    if job.exists(keys.record("removed")):
        return True
    # With nobody to see it gone, its hosts still stop by themselves: at an abort, or at their deadline.
    if data := job.read(keys.record("abort"), _RECORD_BYTES):
        return now > decode(Abort, data, job.uri(keys.record("abort"))).at + 2 * STOP_GRACE_SECONDS
    if data := job.read(keys.record("launch"), _RECORD_BYTES):
        return now > decode(Launch, data, job.uri(keys.record("launch"))).end_by + 2 * STOP_GRACE_SECONDS
    return now > claim.at + _CLAIM_SECONDS
