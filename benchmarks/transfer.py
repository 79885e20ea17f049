"""
How much memory a 1 GB artifact costs on each side.

It goes up as a job sends it (Workload Identity) and comes down as Airflow fetches it (a Google connection, over TLS),
each in a process of its own, against the tests' Cloud Storage server.
"""

import filecmp
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE = 1024**3
LIMIT_MB = 100


def peak_mb():
    # Not getrusage, whose peak starts at the parent's and so would hide any growth.
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(side, uri, file, env):
    # Only now, because importing this package clears such variables.
    os.environ.update(json.loads(env))
    if side == "job":
        from airflow_keras_remote.runtime.stores import open_store

        store = open_store(uri)
    else:
        from airflow_keras_remote._airflow.services import AirflowServices
        from airflow_keras_remote.spec.target import Target

        store = AirflowServices().store(Target("gke", uri))
    store.exists("artifact")
    before, began = peak_mb(), time.monotonic()
    (store.upload if side == "job" else store.download)("artifact", Path(file))
    growth = peak_mb() - before
    print(f"{side}: {time.monotonic() - began:.1f} s, peak memory grew by {growth:.0f} MB")
    return growth <= LIMIT_MB


def main():
    from tests.google_cloud import FakeGoogle

    with tempfile.TemporaryDirectory() as folder, FakeGoogle(folder) as google:
        up, down = Path(folder, "up"), Path(folder, "down")
        with up.open("wb") as file:
            for _ in range(SIZE // 2**20):
                file.write(os.urandom(2**20))
        connection = json.dumps({"conn_type": "google_cloud_platform", "extra": google.connection_extra})
        airflow_env = {**google.env, "AIRFLOW_HOME": folder, "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": connection}
        for side, env, file in (("job", google.pod_env, up), ("airflow", airflow_env, down)):
            command = [sys.executable, "-m", __spec__.name, side, f"gs://{google.bucket}/benchmark", file]
            subprocess.run([*command, json.dumps(env)], check=True, timeout=200)
        assert filecmp.cmp(up, down, shallow=False)


if __name__ == "__main__":
    sys.exit(0 if measure(*sys.argv[1:]) else 1)
