"""Runs each host as a detached process on this machine, under the same runner as a pod."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import socket
import tempfile
from dataclasses import replace
from pathlib import Path

from airflow_keras_remote.backends.local_processes import HostProcesses
from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.environments import LOCAL_PREFIX, cache_folder, environment_python
from airflow_keras_remote.images.host_environment import make_host_environment
from airflow_keras_remote.lifecycle.backend import Backend, Observation, Workload, WorkloadRefused, for_rehearsal
from airflow_keras_remote.packaging.runner_zip import runner_zip
from airflow_keras_remote.runtime.protocol import encode
from airflow_keras_remote.runtime.store import NotAFile
from airflow_keras_remote.spec.options import JobSpec

# A job sees no more of the worker's environment than it needs to reach the network. Airflow's is full of secrets.
_INHERITED = ("HOME", "USER", "LANG", "TMPDIR", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_INHERITED_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


class LocalBackend(Backend):
    poll_seconds = 1

    @property
    def location(self) -> str:
        return f"the machine {socket.gethostname()}"

    def accept(self, spec: JobSpec) -> JobSpec:
        if spec.work == "manifest":
            raise InvalidJobError("A Job manifest needs a cluster. Use a kubernetes connection, or a command.")
        if spec.image and not spec.image.startswith(LOCAL_PREFIX):
            raise InvalidJobError(
                f"The local backend has no containers, so it cannot run {spec.image}. "
                "Use image=Image(requirements=[...]), or a connection to a cluster."
            )
        if on_cluster := [name for name, reference in spec.secrets.items() if reference.startswith("k8s:")]:
            raise InvalidJobError(
                f"The secret {on_cluster[0]} is in a cluster. On the local backend use 'variable:' or 'connection:'."
            )
        if any(uri and uri.startswith("gs:") for uri in (spec.output_uri, spec.checkpoint_dir)):
            raise InvalidJobError(
                "A local job has no Google credentials. Use file:/// for its outputs and checkpoints."
            )
        if spec.proxy and not spec.proxy.place.rehearses:
            raise InvalidJobError("A local job cannot reach a cluster's proxy. Give both the same conn_id.")
        return for_rehearsal(replace(spec, workload="job"))

    def create(self, workload: Workload, secrets: dict[str, str]) -> None:
        cached = environment_python(workload.launch.image)
        if cached is None:
            raise WorkloadRefused(f"{workload.launch.image} is no longer in the cache, so it has to be built again.")
        processes = HostProcesses(workload)
        given = {"JAX_COORDINATOR_BIND_ADDRESS": _assign(workload, processes), **workload.spec.env, **secrets}
        processes.state.at("work").make_folder()
        for host in range(workload.spec.hosts):
            if processes.read(f"host-{host}.json") is None:
                folder = _hosts_folder() / f"{_prefix(workload)}{os.urandom(8).hex()}"
                try:
                    folder.mkdir(0o700, parents=True)
                    python = make_host_environment(cached.parents[1], folder)
                    (folder / "runner.zip").write_bytes(runner_zip())
                    processes.start(host, python, folder / "runner.zip", _variables(python, given))
                except OSError as error:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise WorkloadRefused(f"Host {host} could not be started: {error}") from None

    def observe(self, workload: Workload) -> Observation:
        processes = HostProcesses(workload)
        deleted = processes.read("deleted") is not None
        pods = tuple(filter(None, (processes.pod(host, deleted) for host in range(workload.spec.hosts))))
        if deleted:
            pods = tuple(pod for pod in pods if pod.state != "ended")
        return Observation(exists=bool(pods), pods=pods)

    def delete(self, workload: Workload) -> None:
        processes = HostProcesses(workload)
        processes.stop()
        for folder in _hosts_folder().glob(f"{_prefix(workload)}*"):
            shutil.rmtree(folder, ignore_errors=True)
        if processes.read("deleted") is None:
            processes.state.write("deleted", b"1")


def _assign(workload: Workload, processes: HostProcesses) -> str:
    """Write the hosts' assignment, and return their coordinator's address, which the first writer chooses."""
    coordinator = f"127.0.0.1:{free_port()}"
    with contextlib.suppress(NotAFile):
        if processes.state.create("assignment.json", encode(workload.assignment(coordinator))):
            return coordinator
    stored = processes.read("assignment.json") or b""
    found = re.search(rb'"coordinator": "(127\.0\.0\.1:\d+)"', stored)
    if not found or stored != encode(workload.assignment(found[1].decode())):
        raise WorkloadRefused(f"{processes.state.uri('assignment.json')} is damaged, so nothing is started from it.")
    return found[1].decode()


def _variables(python: Path, given: dict[str, str]) -> dict[str, str]:
    env = {
        **{name: os.environ[name] for name in (*_INHERITED, *_INHERITED_PROXIES) if name in os.environ},
        "PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)]),
        "VIRTUAL_ENV": str(python.parents[1]),
        **given,
    }
    if env.keys() & {"http_proxy", "https_proxy"}:
        # gRPC would send the hosts' calls to each other through the proxy.
        env["no_grpc_proxy"] = "127.0.0.1"
    return env


def _hosts_folder() -> Path:
    """A cache that was filled beforehand may be read-only."""
    return cache_folder() / "hosts" if os.access(cache_folder(), os.W_OK) else Path(tempfile.gettempdir())


def _prefix(workload: Workload) -> str:
    return f"keras-remote-{hashlib.sha256(workload.store.uri().encode()).hexdigest()[:16]}-{workload.launch.serial}-"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
