"""
The hashes that 7ff5611 gave. Never edit them.

With another, a retry would not find its running job, a series would lose its baseline, and every image would be
built again. The deployment's label, by which ``gc`` finds its workloads, is in surface.txt as ``render`` printed it.
"""

import pytest

from airflow_keras_remote import Image
from airflow_keras_remote.images.project import Project
from airflow_keras_remote.images.recipe import make_recipe
from airflow_keras_remote.metrics.history import Series
from airflow_keras_remote.state.context import job_name
from airflow_keras_remote.state.records import Owner

# The default depends on the version of Python.
BASE = "python:3.11-slim"
PLAIN = Image(["keras-hub==0.20.0"], base_image=BASE)
ELABORATE = Image(
    ["--pre", "--extra-index-url https://me:token@index.example/simple", "jax==0.10.2", "Pillow>=10"],
    base_image=BASE,
    apt_packages=["git", "ffmpeg"],
    refresh="daily",
)


@pytest.mark.parametrize(
    ("task_id", "map_index", "part", "name"),
    [
        ("train", -1, "", "kr-train-56ddf4992d3f"),
        ("train", 3, "", "kr-train-86a9013e1638"),
        ("Big_Model.submit", -1, "", "kr-big-model-822feba77035"),
        ("convert", -1, "shard-7@0a1b2c3d", "kr-shard-7-9f18040172d7"),
    ],
)
def test_a_jobs_name(task_id, map_index, part, name):
    owner = Owner("nightly", "scheduled__2026-01-01T00:00:00+00:00", task_id, map_index, part)
    assert job_name("gs://bucket/prefix", owner) == name


@pytest.mark.parametrize(
    ("labels", "dimensions", "rehearsal", "series_id"),
    [
        ({}, {}, False, "2661ddbf819616ec4481"),
        ({"num_slices": "2", "env.FLAGS": "fast"}, {"model": "größer"}, False, "71b70a6bf1932090bb87"),
        ({}, {}, True, "a631ad31bc02b5ba8bf7"),
    ],
)
def test_a_series_id(labels, dimensions, rehearsal, series_id):
    assert Series("speed", labels, dimensions, rehearsal).id == series_id


@pytest.mark.parametrize(
    ("image", "platform", "tag"),
    [
        (PLAIN, "cpu", "cpu-8a021021025ae306"),
        (PLAIN, "gpu", "gpu-a1fa07f628a5850d"),
        (PLAIN, "tpu", "tpu-e4426f0323a706b6"),
        (ELABORATE, "tpu", "tpu-6f53a20dc28bee12"),
    ],
)
def test_an_images_tag(image, platform, tag, tmp_path):
    assert make_recipe(image, platform, Project(tmp_path, tmp_path), 1767225600, print).tag == tag
