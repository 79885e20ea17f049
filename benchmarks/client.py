"""How long a warm local job that returns at once takes through the Client."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from airflow_keras_remote import Client, Image

RUNS = 9


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        client, seconds = Client(backend="local", storage=Path("store"), log=lambda _: None), []
        # The first run builds the environment, and is not counted. The function is written in this repository,
        # so each run ships all of that.
        for _ in range(RUNS + 1):
            began = time.perf_counter()
            assert client.run(lambda: 1, image=Image([])) == 1
            seconds.append(time.perf_counter() - began)
    print(f"A warm local job: median {statistics.median(seconds[1:]):.2f} s, longest {max(seconds[1:]):.2f} s")
