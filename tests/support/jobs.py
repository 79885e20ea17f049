"""Drives real jobs through the core, on a real backend, without a scheduler."""

import functools
import inspect
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pytest

from airflow_keras_remote import Image
from airflow_keras_remote._airflow.services import AirflowServices
from airflow_keras_remote.images.environments import EnvironmentBuilder
from airflow_keras_remote.images.project import Project
from airflow_keras_remote.lifecycle.decide import Caller
from airflow_keras_remote.lifecycle.follower import Follower
from airflow_keras_remote.lifecycle.rounds import Rounds
from airflow_keras_remote.operators.base import JobOperator
from airflow_keras_remote.packaging.data import Stager
from airflow_keras_remote.packaging.payload import Payload, pack_folder, pack_function
from airflow_keras_remote.spec.job_spec import build_spec
from airflow_keras_remote.spec.options import OPTIONS, check_option
from airflow_keras_remote.spec.pathways import with_images
from airflow_keras_remote.spec.target import parse_target
from airflow_keras_remote.state.records import Owner, Submitter, TaskTry
from tests.support.waiting import eventually

DEFAULTS = {name: inspect.signature(JobOperator.__init__).parameters[name].default for name in OPTIONS}


@functools.cache
def keras_environment():
    builder = EnvironmentBuilder(print)
    return builder.build(builder.recipe(Image(["scikit-learn"]), "cpu", Project(Path(), Path()), 0))


class Jobs:
    """``shared`` is a folder that the test and its jobs both see."""

    def __init__(self, extra, image, project, shared, env=None):
        self.env = env or {}
        self.target = parse_target("test", extra)
        self.image = image
        self.project = project
        self.shared = shared
        self.services = AirflowServices()
        self.log = []
        self.followers = []
        self.adjust = lambda spec: spec

    @property
    def text(self):
        return "\n".join(self.log)

    def stager(self):
        return Stager(self.target, self.services, self.project, self.log.append)

    def submit(self, work, *args, task_id="train", code=None, goal="finished", log_hosts="auto", **options):
        """Open a round, and return a follower of it that has not yet polled."""
        kind = "function" if callable(work) else "manifest" if isinstance(work, dict) else "command"
        options = {**DEFAULTS, "image": self.image, "command": work if kind == "command" else None, **options}
        image, options["env"] = options.pop("image"), {**self.env, **(options["env"] or {})}
        checked = {name: check_option(name, value) for name, value in options.items()}
        spec = replace(build_spec(checked, kind, work if kind == "manifest" else None, None), image=image)
        spec = self.services.backend(self.target).accept(self.adjust(spec))
        if spec.pathways and not self.target.rehearses:
            spec = replace(spec, pathways=with_images(spec.pathways, None, self.target))
        submitter = Submitter(TaskTry(task_id, 1, 0), True, 0, 0)
        with tempfile.TemporaryDirectory() as scratch:
            project, payload = Project(self.project, self.project), Payload()
            if kind == "function":
                payload = pack_function(work, args, {}, project, Path(scratch), self.log.append, self.stager().stage)
            elif code:
                payload = pack_folder(code, project, Path(scratch), self.log.append)
            context = Rounds(self.target, Owner("dag", "run", task_id, -1), submitter, self.services).open(
                spec, payload
            )
        return self.follow(context, task_id=task_id, goal=goal, log_hosts=log_hosts)

    def follow(self, context, try_number=1, task_id="train", goal="finished", log_hosts="auto"):
        caller = Caller(TaskTry(task_id, try_number, 0), goal)
        self.followers.append(Follower(context, caller, AirflowServices(), self.log.append, log_hosts))
        return self.followers[-1]

    def poll_until(self, follower, text, seconds=90):
        def has_been_logged():
            follower.poll()
            assert text in self.text or not follower.ending, self.text
            return text in self.text

        eventually(has_been_logged, seconds)

    def finish(self, follower):
        # The limit only keeps a broken test from hanging.
        until = time.monotonic() + 180
        while not follower.ending:
            assert time.monotonic() < until
            time.sleep(follower.poll())
        return follower.finish()

    def run(self, work, *args, **options):
        return self.finish(self.submit(work, *args, **options))

    def close(self):
        print(self.text[-20_000:])
        for follower in self.followers:
            if not follower.ending:
                follower.stop_job("cancelled", "The test is over.")


def local_extra(storage):
    return {"backend": "local", "storage": storage.as_uri()}


def kubernetes_extra(storage, namespace, **more):
    return {
        "backend": "kubernetes",
        "kubernetes_conn_id": "test_cluster",
        "namespace": namespace,
        "storage": storage.as_uri(),
        "storage_volume": {"hostPath": {"path": str(storage)}},
        **more,
    }


def cluster_connection(kubeconfig):
    return json.dumps({"conn_type": "kubernetes", "extra": {"kube_config_path": str(kubeconfig)}})


def make_folder(path):
    path.mkdir(parents=True, exist_ok=True)
    return path


@pytest.fixture
def local(tmp_path):
    storage = make_folder(tmp_path / "the store")
    jobs = Jobs(local_extra(storage), keras_environment(), make_folder(tmp_path / "project"), storage)
    yield jobs
    jobs.close()


@pytest.fixture
def kubernetes(cluster, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_TEST_CLUSTER", cluster_connection(cluster.kubeconfig))
    storage = make_folder(cluster.shared_dir / namespace)
    jobs = Jobs(kubernetes_extra(storage, namespace), cluster.python_image, make_folder(tmp_path / "project"), storage)
    yield jobs
    jobs.close()


@pytest.fixture(params=["local", "kubernetes"])
def jobs(request):
    """Each backend in turn."""
    return request.getfixturevalue(request.param)


def leftovers(cluster, namespace):
    selector = "app.kubernetes.io/managed-by=airflow-keras-remote"
    kinds = "jobs,pods,services,configmaps,secrets"
    return cluster.kubectl("get", kinds, "-n", namespace, "-l", selector, "-o", "name").split()
