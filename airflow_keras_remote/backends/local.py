"""Runs each host as a detached process on this machine, under the same runner as a pod."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.environments import LOCAL_PREFIX, environment_python
from airflow_keras_remote.lifecycle.backend import Backend, Observation, Pod, Workload, WorkloadRefused, for_rehearsal
from airflow_keras_remote.packaging.runner_zip import runner_zip
from airflow_keras_remote.runtime.protocol import STOP_GRACE_SECONDS, encode
from airflow_keras_remote.runtime.store import Store
from airflow_keras_remote.spec.options import JobSpec

# The shell exits at once, so the host is no child of Airflow's and outlives the task. The host itself waits for a
# word from us, which comes only once its record is written: a process that no record names never runs.
_DETACH = 'errors=$1; shift; exec 3<&0; (read -r _ <&3 && exec "$@" 3<&-) >/dev/null 2>>"$errors" & echo $!'
# A job sees no more of the worker's environment than it needs to reach the network. Airflow's is full of secrets.
_INHERITED = ("HOME", "USER", "LANG", "TMPDIR", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_INHERITED_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_MAX_RECORD_BYTES = 64 * 1024


@dataclass(frozen=True)
class _HostProcess:
    uid: str
    pid: int
    started_after_boot: float
    """A PID is reused. With its start time it names one process."""
    booted: float

    def runner(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if self._same_boot() and abs(_started_after_boot(process) - self.started_after_boot) < 1:
                return process if process.status() != psutil.STATUS_ZOMBIE else None
        return None

    def kill_all(self) -> None:
        """Kill all that the host started, even where the runner died first or a child left its session."""
        since = psutil.boot_time() + self.started_after_boot - 1
        for process in psutil.process_iter() if self._same_boot() else ():
            with contextlib.suppress(psutil.Error, OSError):
                if process.create_time() >= since and process.environ().get("KERAS_REMOTE_POD_UID") == self.uid:
                    process.kill()

    def _same_boot(self) -> bool:
        return abs(psutil.boot_time() - self.booted) < 300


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
        python = environment_python(workload.launch.image)
        if python is None:
            raise WorkloadRefused(f"{workload.launch.image} is no longer in the cache, so it has to be built again.")
        state = _state(workload)
        state.create("runner.zip", runner_zip())
        state.create("assignment.json", encode(workload.assignment(f"127.0.0.1:{free_port()}")))
        argv = [str(python), state.location("runner.zip"), "supervise", state.location("assignment.json")]
        coordinator = json.loads(Path(argv[-1]).read_bytes())["coordinator"]
        env = {
            **{name: os.environ[name] for name in (*_INHERITED, *_INHERITED_PROXIES) if name in os.environ},
            "PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)]),
            "JAX_COORDINATOR_BIND_ADDRESS": coordinator,
            **workload.spec.env,
            **secrets,
        }
        if env.keys() & {"http_proxy", "https_proxy"}:
            # gRPC would send the hosts' calls to each other through the proxy.
            env["no_grpc_proxy"] = "127.0.0.1"
        state.at("work").make_folder()
        for host in range(workload.spec.hosts):
            if not state.exists(f"host-{host}.json"):
                _spawn(state, host, argv, env)

    def observe(self, workload: Workload) -> Observation:
        state = _state(workload)
        pods = []
        for host, process in _processes(workload).items():
            name = f"Process {process.pid}"
            if process.runner():
                pods.append(Pod(host, process.uid, name, "running"))
            else:
                errors = state.read(f"host-{host}.errors", _MAX_RECORD_BYTES) or b""
                pods.append(Pod(host, process.uid, name, "ended", errors.decode(errors="replace")[-2000:]))
        if state.exists("deleted"):
            return Observation(pods=tuple(pod for pod in pods if pod.state != "ended"))
        return Observation(exists=bool(pods), pods=tuple(pods))

    def delete(self, workload: Workload) -> None:
        processes = _processes(workload).values()
        for process in processes:
            with contextlib.suppress(psutil.Error):
                if runner := process.runner():
                    runner.terminate()
        deadline = time.monotonic() + STOP_GRACE_SECONDS
        while any(process.runner() for process in processes) and time.monotonic() < deadline:
            time.sleep(0.02)
        for process in processes:
            process.kill_all()
        _state(workload).write("deleted", b"1")


def _state(workload: Workload) -> Store:
    return workload.store.at(f"attempts/{workload.launch.serial}/processes")


def _processes(workload: Workload) -> dict[int, _HostProcess]:
    state = _state(workload)
    records = {host: state.read(f"host-{host}.json", _MAX_RECORD_BYTES) for host in range(workload.spec.hosts)}
    return {host: _HostProcess(**json.loads(record)) for host, record in records.items() if record}


def _spawn(state: Store, host: int, argv: list[str], env: dict[str, str]) -> None:
    uid = os.urandom(8).hex()
    with subprocess.Popen(
        ["/bin/sh", "-c", _DETACH, "sh", state.location(f"host-{host}.errors"), *argv],
        env={**env, "KERAS_REMOTE_INDEX": str(host), "KERAS_REMOTE_POD_UID": uid},
        cwd=state.location("work"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as shell:
        assert shell.stdin
        assert shell.stdout
        pid = int(shell.stdout.readline())
        record = _HostProcess(uid, pid, _started_after_boot(psutil.Process(pid)), psutil.boot_time())
        if state.create(f"host-{host}.json", json.dumps(asdict(record)).encode()):
            shell.stdin.write(b"go\n")


def _started_after_boot(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
