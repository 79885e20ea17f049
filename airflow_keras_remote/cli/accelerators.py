"""Lists the shapes that ``accelerator`` takes."""

from __future__ import annotations

from argparse import Namespace

from airflow_keras_remote.cli.output import show
from airflow_keras_remote.spec.accelerators import all_accelerators


def accelerators(arguments: Namespace) -> None:
    rows = [
        {"name": each.name, "chips": each.chips, "hosts": each.hosts, "topology": each.topology, "label": each.label}
        for each in all_accelerators()
        if each.name.startswith(arguments.prefix.lower())
    ]
    show(rows, arguments.json, f"No accelerator's name begins with {arguments.prefix!r}.")
