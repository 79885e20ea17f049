"""A gap in a log is reported, and the rest still arrives."""

import os
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_keras_remote.runtime.file_store import FileStore
from airflow_keras_remote.runtime.log_writer import LogWriter, Masker
from airflow_keras_remote.runtime.protocol import log_chunk_key
from airflow_keras_remote.state import log_chunks
from airflow_keras_remote.state.logs import LogReader, Stream
from tests.support.damage import damaged, quick

LINES = ["line 0", "line 1", "line 2", "line 3"]
BOOKMARK = b'{"positions": {"out": [7, 0]}, "lines_shown": 1, "status": ""}'


def chunks(root):
    (root / "out").mkdir()
    for number, line in enumerate(LINES):
        (root / "out" / log_chunk_key(7 * number)).write_text(f"{line}\n")
    return sorted((root / "out").iterdir())


def shown(root, ended=True, size=None):
    records = []
    reader = LogReader(FileStore(root), "bookmark", records.append)
    for _ in range(3):
        while not reader.forward([Stream("out", "host 0", ended=ended, size=size)]):
            pass
    return [line.removeprefix("[host 0] ") for record in records for line in record.split("\n")]


DAMAGE = {
    "deleted": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(b"li"),
    "zeroed": lambda path: path.write_bytes(bytes(7)),
    "longer": lambda path: path.write_bytes(b"x" * 16),
    "link": lambda path: (path.unlink(), path.symlink_to("/etc/passwd")),
    "pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("number", [0, 1, 3])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_chunk_is_reported_once_and_spoils_only_itself(tmp_path, damage, number):
    DAMAGE[damage](chunks(tmp_path)[number])
    # Nothing but the size that the host told can show that the last chunk is gone.
    lines = shown(tmp_path, size=28 if damage == "deleted" else None)
    assert [line for line in lines if line in LINES] == LINES[:number] + LINES[number + 1 :]
    (report,) = (line for line in lines if line.startswith("keras-remote: "))
    assert (tmp_path / "out").as_uri() in report


def test_while_the_job_runs_a_gap_is_looked_for_only_after_a_silence(tmp_path, monkeypatch):
    chunks(tmp_path)[1].unlink()
    assert shown(tmp_path, ended=False) == LINES[:1]
    monkeypatch.setattr(log_chunks, "_SILENCE_SECONDS", 0)
    report, *rest = shown(tmp_path, ended=False)
    assert (report.partition(" at ")[0], rest) == ("keras-remote: 7 bytes of the log are missing", LINES[2:])


def test_a_folder_of_logs_that_is_a_link_is_reported_once(tmp_path):
    (tmp_path / "out").symlink_to("/etc")
    (report,) = shown(tmp_path)
    assert "'out' is a symbolic link" in report


@pytest.mark.parametrize("bookmark", [b"", b'{"positions": 3}', b'{"positions": {"out": [-1, 0]}}', None])
def test_a_damaged_bookmark_is_reported_and_the_log_starts_again(tmp_path, bookmark):
    chunks(tmp_path)
    (tmp_path / "bookmark").mkdir() if bookmark is None else (tmp_path / "bookmark").write_bytes(bookmark)
    report, *lines = shown(tmp_path)
    assert report.endswith("/bookmark is damaged, so the job's log is shown from its start.")
    assert [line for line in lines if line in LINES] == LINES
    assert bookmark is None or shown(tmp_path) == []


def test_a_store_that_takes_nothing_costs_counted_lines_and_does_not_hang_the_job(tmp_path):
    (tmp_path / "out").touch()
    writer = LogWriter(FileStore(tmp_path).at("out"), Masker([]), timeout=0.1)
    for number in range(2000):
        writer.write(b"%10000d\n" % number)
    (tmp_path / "out").unlink()
    writer.close(60)
    lines = [line.strip() for line in shown(tmp_path, size=writer.size)]
    (gap,) = (index for index, line in enumerate(lines) if not line.isdigit())
    missing = int(
        re.match(r"keras-remote: ([\d,]+) lines are missing here. Cannot write", lines[gap])[1].replace(",", "")
    )
    assert lines[:gap] + lines[gap + 1 :] == list(map(str, [*range(gap), *range(gap + missing, 2000)]))


@quick
@given(st.integers(0, 3), damaged(b"line 0\n"))
def test_any_bytes_in_a_chunk_spoil_only_that_chunk(number, data):
    with tempfile.TemporaryDirectory() as root:
        chunks(Path(root))[number].write_bytes(data)
        lines = shown(Path(root))
    # One that has grown by the very length of the next cannot be told from two.
    hidden = len(data) // 7 if len(data) in (14, 21) else 1
    assert {*LINES[:number], *LINES[number + hidden :]} <= set(lines)


@quick
@given(damaged(BOOKMARK))
def test_any_bytes_in_a_bookmark_give_a_position_or_a_report(data):
    with tempfile.TemporaryDirectory() as root:
        chunks(Path(root))
        Path(root, "bookmark").write_bytes(data)
        assert shown(Path(root))[-2:] == LINES[2:]
