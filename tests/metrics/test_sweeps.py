import pytest
from airflow.sdk import DAG

from airflow_keras_remote import Benchmark, Image, Quarantine
from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.spec.options import SlotPool
from tests.support.probe import Probe, make_probe


def test_points_their_options_and_one_build_for_each_image():
    with DAG("d", default_args={"env": {"KEPT": "1"}, "on_success_callback": print}) as dag:
        Benchmark(
            "b",
            command="true",
            image=Image([]),
            sweep={"accelerator": ["v6e-8", "v5p-16", "l4"], "env.FLAGS": {"on": "--a", "off": ""}},
            exclude=[{"accelerator": "l4", "env.FLAGS": "off"}, {"accelerator": "v5p-16"}],
        )
    points = ["accelerator-v6e-8_FLAGS-on", "accelerator-v6e-8_FLAGS-off", "accelerator-l4_FLAGS-on"]
    assert set(dag.task_ids) == {
        "b.build",
        "b.build_2",
        *(f"b.{p}.{step}" for p in points for step in ("run", "record")),
    }
    assert {task.task_id.rpartition(".")[2] for task in dag.tasks if task.on_success_callback} == {"record"}
    run = dag.get_task(f"b.{points[2]}.run")
    assert (run.accelerator, run.env, run.upstream_task_ids) == ("l4", {"KEPT": "1", "FLAGS": "--a"}, {"b.build_2"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": {"num_slice": [1]}}, "Did you mean 'num_slices'"),
        ({"sweep": {"env.A": "xy"}}, "must be a list"),
        ({"sweep": {"image": [Image([])]}}, "dict from labels"),
        ({"sweep": {"env.A": ["a b", "a/b"]}}, "another's too"),
        ({"sweep": {"env.A": [1]}, "exclude": [{"env.A": 2}]}, "its labels are 1"),
        ({"sweep": {"env.A": [1]}, "exclude": [{"env.A": "1"}]}, "leaves no point"),
        ({"quarantine": Quarantine("*typo*", reason="", until="2999-01-01")}, "fits no point"),
        ({"gates": []}, "Did you mean 'gate'"),
        ({"metrics": "metrics.jsonl"}, "takes JsonLines"),
        ({"max_active_jobs": 0}, "max_active_jobs must be a whole number from 1"),
        ({"bigquery": "dataset"}, "project.dataset"),
    ],
)
def test_mistakes_are_refused_as_the_dag_is_parsed(options, message):
    with DAG("d"), pytest.raises(InvalidJobError, match=message):
        Benchmark("b", command="true", **options)


def test_slots_cap_live_jobs_and_come_free_when_one_is_removed(local):
    local.request_fields = {"slots": SlotPool("sweep", 2)}
    probes = [Probe(local.shared, name) for name in "abc"]
    a, b, c = (local.submit(make_probe(), *probe.arguments, task_id=probe.arguments[1]) for probe in probes)
    for follower, probe in ((a, probes[0]), (b, probes[1])):
        follower.poll()
        probe.has_begun()
    local.poll_until(c, "Waiting for one of the 2 slots of sweep")
    assert not c.job.history.attempts
    probes[1].order()
    local.finish(b)
    local.poll_until(c, "as kr-c-")
    probes[2].order()
    assert local.finish(c) == "v1 attempt 1 fresh"
