"""Lays one manifest over another."""

from __future__ import annotations

from typing import Any

from airflow_keras_remote.backends.kubernetes.api import Manifest


def merge(base: Manifest, *layers: Manifest) -> Manifest:
    for layer in layers:
        base = _merge(base, layer)
    return base


def _merge(base: Any, over: Any, field: str = "") -> Any:
    """Dicts merge by key, and None removes one. Lists of objects merge item by item; other lists are replaced."""
    if isinstance(base, dict) and isinstance(over, dict):
        merged = {**base, **{key: _merge(base.get(key), value, key) for key, value in over.items()}}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(over, list) and all(isinstance(item, dict) for item in base + over):
        return _merge_lists(base, over, field)
    return over


def _merge_lists(base: list[Manifest], over: list[Manifest], field: str) -> list[Manifest]:
    items, changed = list(base), set()
    for item in over:
        same = (index for index, old in enumerate(items) if _is_same(old, item, field))
        # A layer may tolerate one key in several ways, or set a variable and then extend it.
        index = next((each for each in same if field not in ("tolerations", "env") or each not in changed), len(items))
        changed.add(index)
        is_new = index == len(items) or _has_another_source(items[index], item, field)
        items[index : index + 1] = [_merge({} if is_new else items[index], item)]
    return items


def _is_same(old: Manifest, new: Manifest, field: str) -> bool:
    if field == "tolerations":
        same_taint = all(old.get(key) == new.get(key) for key in ("key", "value"))
        return same_taint and new.get("effect") in (None, old.get("effect"))
    if field == "ports" and "containerPort" in new:
        same_protocol = old.get("protocol", "TCP") == new.get("protocol", "TCP")
        return bool(same_protocol and old.get("containerPort") == new["containerPort"])
    # One volume may be mounted at several paths.
    key = next((key for key in ("mountPath", "name", "key") if key in new), None)
    return key is not None and old.get(key) == new[key]


def _has_another_source(old: Manifest, new: Manifest, field: str) -> bool:
    """A variable or a volume has one source, so a new one replaces the old."""
    if field == "env" and old.get("valueFrom") and new.get("valueFrom"):
        return bool(new["valueFrom"].keys() - old["valueFrom"].keys())
    return field in ("env", "volumes") and any(key not in old for key, value in new.items() if value is not None)
