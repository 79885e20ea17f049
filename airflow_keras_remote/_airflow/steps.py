"""How a group of tasks shares out the options that it is given."""

from __future__ import annotations

from collections.abc import Set
from datetime import timedelta
from typing import Any

GROUP_OPTIONS = {
    "dag",
    "parent_group",
    "default_args",
    "tooltip",
    "prefix_group_id",
    "group_display_name",
    "ui_color",
    "ui_fgcolor",
}
# These decide where a task runs, so every step needs them.
FOR_EVERY_STEP = {
    "owner",
    "queue",
    "executor",
    "executor_config",
    "priority_weight",
    "weight_rule",
    "params",
    "run_as_user",
}
# They cover a lost worker or a scheduler's race, and never run the work again.
OWN_RETRIES: dict[str, Any] = {"retries": 2, "retry_delay": timedelta(seconds=10)}


def take(options: dict[str, Any], names: Set[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in list(options) if name in names}
