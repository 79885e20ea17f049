import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from airflow_keras_remote import Client, Image
from tests.conftest import ROOT
from tests.support.jobs import keras_environment, make_folder

IMAGE = Image(["scikit-learn"])
CLI = Path(sys.executable).with_name("airflow-keras-remote")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The working directory, which holds the store too."""
    keras_environment()
    monkeypatch.chdir(folder := make_folder(tmp_path / "work"))
    return folder


@pytest.fixture
def log():
    return []


@pytest.fixture
def client(home, log):
    client = Client(backend="local", storage=home / "store", log=log.append)
    yield client
    print("\n".join(log))
    for job in client.jobs():
        job.cancel()


def start(*command, **options):
    # Tests that a shell started in the background ignore Ctrl-C, and so would their children.
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def start_script(source):
    """Run a script in the working directory, in which ``client`` is like the fixture."""
    header = f"""
        from pathlib import Path
        from airflow_keras_remote import Client, Image
        from tests.support.probe import make_probe

        client, IMAGE = Client(backend="local", storage=Path("store")), {IMAGE!r}
    """
    Path("script.py").write_text(textwrap.dedent(header) + textwrap.dedent(source))
    return start(sys.executable, "script.py")


def output_of(process, code=0, given=None):
    output = process.communicate(given, timeout=300)[0]
    assert process.returncode == code, output
    return output


def read_until(process, text):
    output = ""
    while text not in output:
        output += process.stdout.readline() or pytest.fail(f"It ended early:\n{output}")
    return output
