"""Writes a release's listing and stored files: ``python -m tests.release.make CHECKOUT OUTPUT``."""

import argparse
import json
import os
import re
import shutil
import socket
import sys
import tempfile
import zipfile
from pathlib import Path

from airflow_keras_remote.errors import KerasRemoteError
from tests.conftest import ROOT
from tests.release.sandbox import Sandbox, write_listing

CACHE = Path(os.environ["KERAS_REMOTE_CACHE"]).absolute()


def make(checkout, output):
    output.mkdir()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        # Only the package, so that the checkout's tests do not hide these.
        (scratch / "code").mkdir()
        (scratch / "code" / "airflow_keras_remote").symlink_to(checkout / "airflow_keras_remote", True)
        sandbox = Sandbox(scratch / "airflow", scratch / "code")
        xcoms = run_jobs(sandbox)
        keep(sandbox.store, xcoms, output)
        normalise(output, sandbox)
        check(output, [scratch.parent, checkout, ROOT, CACHE, Path.home(), sys.prefix, sys.base_prefix])
        write_listing(output / "surface.txt", scratch / "code")


def run_jobs(sandbox):
    sandbox.test("store")
    fails(sandbox, "store_failures", "The fit was cut short.")
    sandbox.test("nightly", seconds=1.0)
    sandbox.test("nightly", seconds=1.02)
    fails(sandbox, "nightly", "The most allowed is", seconds=2.0)
    return sandbox.xcoms("store") | sandbox.xcoms("store_failures")


def fails(sandbox, dag_id, message, **conf):
    try:
        sandbox.test(dag_id, **conf)
    except KerasRemoteError as error:
        if message in str(error):
            return
        raise
    raise SystemExit(f"{dag_id} was meant to fail.")


def keep(store, xcoms, output):
    jobs = store / "jobs"
    # The runner's zip is large, and nothing reads an attempt's processes once they are removed.
    for context in (xcoms["train"]["keras_remote_job"], xcoms["submit"]["return_value"]):
        destination = output / "store" / "jobs" / context["name"]
        shutil.copytree(jobs / context["name"], destination, ignore=shutil.ignore_patterns("processes"))
    shutil.copytree(store / "history", output / "store" / "history")
    (checkpoints,) = (jobs / xcoms["cut_fit"]["keras_remote_job"]["name"]).glob("rounds/*/checkpoints")
    shutil.copytree(checkpoints, output / "store" / "checkpoints")
    (output / "xcoms.json").write_text(json.dumps(xcoms, indent=2, sort_keys=True) + "\n")
    (output / "python.txt").write_text(f"{sys.version_info.major}.{sys.version_info.minor}\n")


def normalise(output, sandbox):
    for path in _files(output):
        if path.suffix in (".json", ".log"):
            text = path.read_bytes().decode().replace(sandbox.store.as_uri(), "file:///store")
            text = text.replace(f"the machine {socket.gethostname()}", "the machine worker")
            path.write_bytes(text.encode())
        elif path.suffix == ".pkl":
            # A pickled function holds the path of its file, and a model holds one of Keras's functions.
            data = path.read_bytes()
            for folder, neutral in ((bytes(sandbox.home), b"/airflow"), (bytes(CACHE), b"/cache")):
                # A pickle's strings must keep their length.
                data = data.replace(folder, neutral.rjust(len(folder), b"/")[: len(folder)])
            path.write_bytes(data)


def check(output, paths):
    words = [re.escape(f"{path}/") for path in paths] + [rf"\b{re.escape(socket.gethostname())}\b"]
    for path in _files(output):
        for data in _contents(path):
            if found := re.search("|".join(words).encode(), data):
                raise SystemExit(f"{path} names this machine: {data[max(found.start() - 40, 0) : found.end() + 80]}")


def _contents(path):
    yield path.read_bytes()
    # This also finds the zip of a Keras model within a pickle.
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())


def _files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of the release")
    parser.add_argument("output", type=Path, help="a new folder, named after the release's commit")
    arguments = parser.parse_args()
    make(arguments.checkout.resolve(), arguments.output.resolve())
