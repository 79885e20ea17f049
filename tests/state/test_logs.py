import pytest

from airflow_keras_remote.runtime.file_store import FileStore
from airflow_keras_remote.runtime.log_writer import LogWriter, Masker
from airflow_keras_remote.state import logs
from airflow_keras_remote.state.logs import LogReader, Stream

STREAM = Stream("out", "host 0")


def written(tmp_path, *pieces, secrets=()):
    store = FileStore(tmp_path)
    writer = LogWriter(store.at("out"), Masker(secrets))
    for piece in pieces:
        writer.write(piece)
    writer.close(60)
    return store


def shown(store):
    records = []
    reader = LogReader(store, "bookmark", records.append)
    while not reader.forward([STREAM]):
        pass
    return [line.removeprefix("[host 0] ") for record in records for line in record.split("\n")]


@pytest.mark.parametrize(
    ("pieces", "lines"),
    [
        ([b"a\n\nb"], ["a", "", "b"]),
        ([b"windows\r", b"\nnext\r\n"], ["windows", "next"]),
        (["é".encode()[:1], "é\n".encode()[1:]], ["é"]),
        ([b"\xff\x00ok\n"], ["\ufffdok"]),
        ([b"\x1b[1mbold\x1b[0m\n"], ["bold"]),
        ([b"\r 10%", b"\r 50%", b"\r100%\n"], ["100%"]),
        ([b"done\r\x1b[K\n"], ["done"]),
        ([b"a\xe2\x80\xa8b\n"], ["a\u2028b"]),
    ],
)
def test_lines_read_as_a_terminal_would_show_them(tmp_path, pieces, lines):
    assert shown(written(tmp_path, *pieces)) == lines


def test_a_new_reader_goes_on_exactly_where_one_died(tmp_path):
    lines = [f"line {number // 2}" for number in range(200_000)]
    store = written(tmp_path, "".join(f"{line}\n" for line in lines).encode())
    records = []

    def show_until_killed(record):
        if len(records) == 333:
            raise KeyboardInterrupt
        records.append(record)

    reader = LogReader(store, "bookmark", show_until_killed)
    with pytest.raises(KeyboardInterrupt):
        list(iter(lambda: reader.forward([STREAM]), True))
    assert "\n".join(records).replace("[host 0] ", "").split("\n") + shown(store) == lines


def test_an_endless_line_is_cut_in_the_task_log_and_whole_on_the_store(tmp_path):
    store = written(tmp_path, *[b"x" * 100_000] * 30, b"\nafter\n")
    lines = shown(store)
    assert lines[-1] == "after"
    assert lines[0].endswith("[cut: the whole line is in the full logs]")
    assert max(map(len, lines)) < logs.MAX_LINE_CHARACTERS + 100
    assert b"".join(path.read_bytes() for path in sorted(tmp_path.glob("out/*"))) == b"x" * 3_000_000 + b"\nafter\n"


def test_past_the_line_limit_the_log_points_to_the_store(tmp_path):
    store = written(tmp_path, *[b"x\n" * 100_000] * 25)
    *lines, pointer = shown(store)
    assert logs.MAX_LINES_SHOWN <= len(lines) < 2_000_000
    assert pointer == f"That is 1,000,000 lines. The rest is in {store.uri('out')}."


@pytest.mark.parametrize(
    "pieces",
    [
        [b"token=hunt", b"er2/x\n"],
        [b"url?t=hunter2%2Fx\n"],
        [b"." * (512 * 1024 - 2) + b"hunte", b"r2/x\n"],
        [b"'first line\\nhunter2/x'\n"],
    ],
)
def test_a_secret_never_reaches_the_store(tmp_path, pieces):
    written(tmp_path, *pieces, secrets=["first line\nhunter2/x"])
    stored = b"".join(path.read_bytes() for path in sorted(tmp_path.glob("out/*")))
    assert b"***" in stored
    assert b"hunter2" not in stored


def test_a_status_is_shown_once_for_each_change_across_processes(tmp_path):
    records = []
    for status in ("no node", "no node", "pulling", "pulling", "no node"):
        LogReader(FileStore(tmp_path), "bookmark", records.append).show_status(status, try_number=1)
    assert records == ["no node", "pulling", "no node"]
