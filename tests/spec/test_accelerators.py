import csv
import json
from pathlib import Path

import pytest

from airflow_keras_remote.cli import main
from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.spec.accelerators import all_accelerators, parse_accelerator

# Evaluated from the tables of Google's xpk, with the v3 and small v5e rows from GKE's cluster autoscaler.
SHAPES = list(csv.DictReader((Path(__file__).parents[1] / "data" / "tpu_shapes.csv").read_text().splitlines()))


def test_every_known_tpu_by_its_name_and_by_its_topology():
    for row in SHAPES:
        tpu = parse_accelerator(row["name"])
        found = [tpu.label, tpu.topology, tpu.chips, tpu.hosts, tpu.chips_per_host, tpu.pathways_type]
        expected = list(row.values())[1:]
        # No source names a Pathways type for the two smallest v5e.
        known = 6 if expected[5] or row["name"].startswith("v3") else 5
        assert list(map(str, found))[:known] == expected[:known], row["name"]
        family, _, *layout = row["name"].split("-")
        assert parse_accelerator("-".join([family, row["topology"], *layout])) == tpu


@pytest.mark.parametrize(
    ("spellings", "name", "label", "chips", "hosts"),
    [
        (["V5P-8", " v5p-2x2x1 ", "tpu-v5p-8"], "v5p-8", "tpu-v5p-slice", 4, 1),
        (["v5litepod-16", "v5e-4x4"], "v5e-16", "tpu-v5-lite-podslice", 16, 4),
        (["Trillium-8-1host"], "v6e-8-1host", "tpu-v6e-slice", 8, 1),
        (["v7x-16", "ironwood-2x2x2"], "tpu7x-16", "tpu7x", 8, 2),
        (["v5p-4x4x16"], "v5p-4x4x16", "tpu-v5p-slice", 256, 64),
        (["l4", "L4-1", "nvidia-l4"], "l4", "nvidia-l4", 1, 1),
        (["a100x4", "a100-40gb-4", "nvidia-tesla-a100x4"], "a100x4", "nvidia-tesla-a100", 4, 1),
        (["a100-80gb-2", "A100-80GBx2"], "a100-80gbx2", "nvidia-a100-80gb", 2, 1),
        (["h100-8", "h100-80gb-8"], "h100x8", "nvidia-h100-80gb", 8, 1),
        (["h200", "h200-141gb-8"], "h200x8", "nvidia-h200-141gb", 8, 1),
    ],
)
def test_spellings(spellings, name, label, chips, hosts):
    for each in map(parse_accelerator, spellings):
        assert (each.name, each.label, each.chips, each.hosts) == (name, label, chips, hosts)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("v2-8", "GKE has no TPU v2"),
        ("v6e-12", "'v6e-8' or 'v6e-16'"),
        ("v5p-4", "'v5p-8' or 'v5p-16'.*count cores"),
        ("v5p-8x4x4", "'v5p-4x4x8'"),
        ("v6e-16-1host", "Only 2x4"),
        ("v6e", "'v6e-1' or 'v6e-4' or 'v6e-8'"),
        ("v6-8", "'v6e-8'"),
        ("l4x3", "l4, l4x2, l4x4, l4x8"),
        ("", "lists them all"),
    ],
)
def test_a_wrong_name_gets_the_nearest(name, message):
    with pytest.raises(InvalidJobError, match=message):
        parse_accelerator(name)


def test_the_command_lists_names_that_parse(capsys):
    assert all(parse_accelerator(each.name) == each for each in all_accelerators())
    assert main(["accelerators", "v6e", "--json"]) == 0
    assert [row["hosts"] for row in json.loads(capsys.readouterr().out)] == [1, 1, 2, 1, 4, 8, 16, 32, 64]
