"""A whole Airflow in one folder, on loopback, that shares nothing with any other on the machine."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.request import getproxies

import httpx
import psutil
import tenacity

from airflow_keras_remote.backends.local import free_port
from airflow_keras_remote.errors import KerasRemoteError

# The log servers would listen on every interface. The API server reads the same files without them.
_COMPONENTS = {
    "api-server": (),
    "dag-processor": (),
    "scheduler": ("--skip-serve-logs",),
    "triggerer": ("--skip-serve-logs",),
}
_START_SECONDS = 300
_STOP_SECONDS = 10
# SQLite has one writer at a time. A request that gave up waiting for its turn has changed nothing.
_WHILE_THE_DATABASE_IS_BUSY = tenacity.Retrying(
    retry=tenacity.retry_if_result(lambda reply: reply.status_code == 500 and "Database error" in reply.text),
    stop=tenacity.stop_after_attempt(3),
    retry_error_callback=lambda state: state.outcome and state.outcome.result(),
)


class LocalAirflow:
    """Use it in a ``with`` block, which starts every component and stops them all."""

    user = "admin"

    def __init__(self, home: Path, env: Mapping[str, str] | None = None, without: Iterable[str] = ()) -> None:
        self.home = home
        self.dags = home / "dags"
        self.password = secrets.token_urlsafe(12)
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._components = [name for name in _COMPONENTS if name not in without]
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        settings = {
            "CORE__LOAD_EXAMPLES": "false",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "CORE__PARALLELISM": "4",
            "CORE__FERNET_KEY": base64.urlsafe_b64encode(os.urandom(32)).decode(),
            "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{self.user}:admin",
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
            "CORE__HOSTNAME_CALLABLE": f"{__name__}.loopback",
            "DAG_PROCESSOR__REFRESH_INTERVAL": "2",
            "DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "2",
            "API__HOST": "127.0.0.1",
            "API__PORT": str(port),
            "API__BASE_URL": self.url,
            "API__WORKERS": "1",
            "API_AUTH__JWT_SECRET": secrets.token_urlsafe(64),
        }
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")},
            **{f"AIRFLOW__{name}": value for name, value in settings.items()},
            "AIRFLOW_HOME": str(home),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
            "NO_GCE_CHECK": "true",
            **(env or {}),
        }
        if (proxies := getproxies()).keys() & {"http", "all"}:
            self.env["no_proxy"] = ",".join(filter(None, ["127.0.0.1", proxies.get("no")]))
        self.dags.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        (self.home / "passwords.json").write_text(json.dumps({self.user: self.password}))
        try:
            self.command("db", "migrate")
            for name in self._components:
                self.start(name)
            self._log_in()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self._processes)
        self._client.close()

    def command(self, *arguments: str) -> str:
        done = subprocess.run(_airflow(*arguments), env=self.env, cwd=self.home, capture_output=True, text=True)
        if done.returncode:
            raise KerasRemoteError(f"airflow {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def start(self, name: str) -> None:
        with (self.home / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                _airflow(name, *_COMPONENTS[name]),
                env=self.env,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def stop(self, *names: str) -> None:
        stopping = [self._processes.pop(name) for name in names]
        family: list[psutil.Process] = []
        for process in stopping:
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                family += [parent, *parent.children(recursive=True)]
                parent.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for process in stopping:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        for process in stopping:
            process.wait()

    def api(self, method: str, path: str, body: object = None, **params: Any) -> Any:
        """Make a request of the REST API, and return its JSON; or None for what does not exist."""
        self.check_alive()
        response = _WHILE_THE_DATABASE_IS_BUSY(
            self._client.request, method, f"/api/v2/{path}", json=body, params=params
        )
        if response.status_code == 404:
            return None
        if response.is_error:
            raise KerasRemoteError(f"Airflow answered {method} {path} with {response.status_code}: {response.text}")
        return response.json() if response.content else None

    def check_alive(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                log = (self.home / f"{name}.log").read_text(errors="replace")
                raise KerasRemoteError(f"Airflow's {name} has stopped. Its log ends:\n{log[-3000:]}")

    def _log_in(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.check_alive()
            with contextlib.suppress(httpx.TransportError):
                reply = self._client.post("/auth/token", json={"username": self.user, "password": self.password})
                self._client.headers["Authorization"] = f"Bearer {reply.raise_for_status().json()['access_token']}"
                return
            time.sleep(0.25)
        raise KerasRemoteError(f"Airflow did not answer at {self.url} within {_START_SECONDS} s.")


def loopback() -> str:
    """Airflow asks this host for the logs of running tasks."""
    return "127.0.0.1"


def _airflow(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "airflow", *arguments]
