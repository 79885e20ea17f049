"""An Airflow DAG that is zipped with its helper."""

import concurrent.futures
import inspect
import multiprocessing
import zipfile
from pathlib import Path

from both_ways import case, new_dag
from packed_helper import halve

dag = new_dag(__name__)


def quarter(n):
    return halve(halve(n))


@case()
def zipped_helper_at_the_top():
    return quarter(20)


@case()
def zipped_helper_inside():
    import packed_helper

    return packed_helper.halve(20)


@case()
def zipped_source_and_data():
    return [inspect.getsource(quarter), zipfile.Path(Path(__file__).parent, "note.txt").read_text()]


@case("fork", remote_args=["spawn"])
def zipped_pool(method):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return list(pool.map(quarter, [8, 12]))
