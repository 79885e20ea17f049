"""What format 1 stored must open whole in every later release. Never edit tests/data/format1."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from airflow_keras_remote import load_result
from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.errors import ConfigurationError
from airflow_keras_remote.lifecycle.decide import Caller
from airflow_keras_remote.lifecycle.follower import Follower
from airflow_keras_remote.metrics.history import MetricHistory
from airflow_keras_remote.runtime.file_store import FileStore
from airflow_keras_remote.spec.pathways import ProxyContext
from airflow_keras_remote.state.context import JobContext
from airflow_keras_remote.state.ledger import Ledger
from airflow_keras_remote.state.records import TaskTry


@pytest.fixture
def store(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "data" / "format1", store := tmp_path / "store")
    for path in store.rglob("*.json"):
        path.write_text(path.read_text().replace("file:///store", store.as_uri()))
    return store


def keeps(stored, opened):
    """Later releases may add fields, and may lose none."""
    if isinstance(stored, dict):
        return all(name == "format" or keeps(value, opened[name]) for name, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(opened) and all(map(keeps, stored, opened))
    return stored == opened


def test_a_job_gives_its_log_summary_and_result(store):
    context, log = JobContext.from_dict(json.loads((store / "job-context.json").read_text())), []
    follower = Follower(context, Caller(TaskTry("later", 1, 0), "finished"), AirflowServices(), log.append)
    while not follower.ending:
        follower.poll()
    assert load_result(follower.finish()) == {"loss": 0.5, "model": {1, 2}}
    assert "[host 0] attempt 2" in log
    assert "1 failed, 2 succeeded" in log[-1]


def test_no_field_of_a_record_or_a_context_is_lost(store):
    for folder in (store / "jobs").iterdir():
        (ledger := Ledger(FileStore(folder))).load()
        for path in (folder / "records").iterdir():
            assert keeps(json.loads(path.read_text()), asdict(ledger._files[path.name].record)), path.name
    for name, kind in (("job-context.json", JobContext), ("proxy-context.json", ProxyContext)):
        stored = json.loads((store / name).read_text())
        assert keeps(stored, kind.from_dict(stored).to_dict())


def test_metric_history_opens(store):
    history = MetricHistory(FileStore(store))
    (overview,) = history.overviews()
    log = history.log(overview.series)
    stored = [json.loads(path.read_text()) for path in sorted(store.glob("history/series/*/entries/*"))]
    assert keeps(stored, [asdict(entry) for entry in log.entries(9)])
    assert [each["status"] for each in stored] == ["passed", "regressed", "accepted"]
    assert log.head().good == {"time": [2]}
    assert history.facts(log.head().good_facts).image == "image:2"


def test_a_newer_format_asks_for_an_upgrade(store):
    with pytest.raises(ConfigurationError, match=r"has format 99.*Upgrade it"):
        JobContext.from_dict({**json.loads((store / "job-context.json").read_text()), "format": 99})
