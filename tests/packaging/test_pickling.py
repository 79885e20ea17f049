"""Functions as people write them in DAG files, run where there is no Airflow."""

import importlib.util
import re
import subprocess
import sys
import threading

import pendulum
import pytest

from airflow_keras_remote.errors import InvalidJobError, UserCodeError
from tests.support.files import write_files

SIBLINGS = {
    "shapes/__init__.py": "",
    "shapes/area.py": "def square(side): return side * side",
    "shapes/tasks.py": "from airflow.sdk import DAG",
    "lazy_sibling.py": "WORD = 'lazy'",
    "dag_tools.py": "from airflow.sdk import DAG\ndef shout(text): return text.upper()",
}


@pytest.fixture
def dag_file(tmp_path, monkeypatch):
    """Load a DAG file from the jobs' project under a made-up name, as Airflow does."""
    before = set(sys.modules)

    def load(source):
        root = write_files(tmp_path / "project", {**SIBLINGS, "my_dag.py": source})
        monkeypatch.syspath_prepend(root)
        spec = importlib.util.spec_from_file_location("unusual_prefix_0123_my_dag", root / "my_dag.py")
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
        return sys.modules[spec.name]

    yield load
    for name in set(sys.modules) - before:
        if str(tmp_path) in (vars(sys.modules[name]).get("__file__") or ""):
            del sys.modules[name]


def test_helpers_constants_classes_and_siblings_travel(jobs, dag_file):
    module = dag_file("""
        import dataclasses, functools, importlib.util, logging
        from airflow.sdk import DAG, Context
        import shapes.tasks
        from dag_tools import shout
        from shapes.area import square

        log = logging.getLogger(__name__)
        SCALE = 3

        @dataclasses.dataclass
        class Box:
            side: int

        @functools.lru_cache(maxsize=None)
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        def helper(box, context: Context = None):
            return square(box.side) * SCALE

        async def main(box: Box, when) -> DAG:
            import lazy_sibling
            log.warning("working")
            has_airflow = bool(importlib.util.find_spec("airflow"))
            return [helper(box), isinstance(box, Box), fib(50), shout(lazy_sibling.WORD), str(when), has_airflow]
    """)
    result = jobs.run(module.main, module.Box(2), pendulum.datetime(2026, 1, 2, tz="Europe/Paris"))
    assert result == [12, True, 12586269025, "LAZY", "2026-01-02 00:00:00+01:00", False]


def test_logging_and_process_pools_work_as_under_task(local, dag_file):
    module = dag_file("""
        import dataclasses, logging, multiprocessing

        @dataclasses.dataclass
        class Total:
            value: int

        def double(x):
            return 2 * x

        def main():
            logging.getLogger(__name__).info("pooling")
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return Total(sum(pool.map(double, [1, 2])))
    """)
    assert local.run(lambda total: total.value, local.run(module.main), task_id="next") == 6
    assert "[host 0] pooling" in local.log


def test_a_spawned_pool_and_files_beside_the_dag_work_where_the_project_is_not(local, dag_file):
    module = dag_file("""
        import inspect, multiprocessing, os, pathlib

        HERE, FOLDER = pathlib.Path(__file__).parent, os.path.dirname(__file__)

        class Reader:
            def read(self, name):
                return [(HERE / name).read_text(), open(os.path.join(FOLDER, name)).read()]

        def main():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                texts = pool.apply(Reader().read, ["lazy_sibling.py"])
            return [texts, os.path.isfile(__file__), inspect.getsource(Reader).split()[1]]
    """)
    follower = local.submit(module.main, run_timeout=60)
    local.project.rename(local.project.with_name("elsewhere"))
    assert local.finish(follower) == [["WORD = 'lazy'"] * 2, True, "Reader:"]


def test_a_script_with_a_client_can_spawn_a_pool(local):
    script = f"""
        import dataclasses, multiprocessing
        from airflow_keras_remote import Client, Image

        @dataclasses.dataclass
        class Side:
            n: int

        def grow(side):
            return Side(side.n + 1)

        def main():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.map(grow, [Side(1)]) == [Side(2)]

        client = Client(backend="local", storage={local.shared.as_uri()!r})
        print(client.submit(main, image=Image(["scikit-learn"]), run_timeout=60).result())
    """
    write_files(local.project, {"script.py": script})
    assert subprocess.check_output([sys.executable, "script.py"], cwd=local.project, text=True).split()[-1] == "True"


def test_a_sibling_that_can_be_imported_neither_here_nor_there_is_refused(local, dag_file):
    write_files(local.project, {"needs_both.py": "import airflow.sdk, only_in_the_image"})
    with pytest.raises(InvalidJobError, match=re.escape("main imports needs_both, which imports airflow")):
        local.submit(dag_file("def main():\n import needs_both").main)


def test_a_variable_that_the_dag_file_sets_is_named_in_the_log(local, dag_file):
    module = dag_file("import os\nos.environ.setdefault('PATH', '')\ndef main(): pass")
    local.submit(module.main)
    assert "my_dag.py sets PATH as it loads. That may not reach the job: use env=." in local.log


def test_a_traceback_shows_the_dag_files_own_lines(local, dag_file):
    module = dag_file("def main():\n    ratio = 1 / 0\n")
    with pytest.raises(UserCodeError, match=r'File "my_dag.py", line 2, in main\n    ratio = 1 / 0'):
        local.run(module.main)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from airflow.sdk import Variable\ndef main(): return Variable.get('x')", "main -> Variable is an Airflow"),
        ("from airflow.sdk import task\n@task\ndef other(): pass\ndef main(): other()", "main -> other is an Airflow"),
        ("def main():\n from airflow.sdk import Variable", "main imports airflow.sdk"),
        ("from airflow_keras_remote import Image\nI = Image()\ndef main(): return I", "main -> I is an Airflow"),
        (
            "import threading\nSTATE = {'guard': threading.Lock()}\ndef helper(): STATE\ndef main(): helper()",
            "main -> helper -> STATE -> ['guard'] cannot be pickled",
        ),
        (
            "import threading\ndef make():\n lock = threading.Lock()\n return lambda: lock\nmain = make()",
            "<lambda> -> lock cannot be pickled",
        ),
    ],
)
def test_what_cannot_travel_is_refused_by_name(local, dag_file, source, message):
    with pytest.raises(InvalidJobError, match=re.escape(message)):
        local.submit(dag_file(source).main)
    assert not list(local.shared.iterdir())


def test_an_argument_that_cannot_be_pickled_is_named(local):
    with pytest.raises(InvalidJobError, match=re.escape("the argument 'config' -> ['lock'] cannot be pickled")):
        local.submit(lambda rate, config: None, 0.1, {"lock": threading.Lock()})
