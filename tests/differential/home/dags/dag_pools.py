"""
An Airflow DAG of process pools.

Under @task a fresh interpreter cannot import the DAG file either, so the job's is compared with a fork.
"""

import concurrent.futures
import dataclasses
import enum
import functools
import multiprocessing

from both_ways import case, new_dag
from shapes.area import square
from shapes.tasks import cube

dag = new_dag(__name__)
OFFSET = 10
STATE = {}


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@dataclasses.dataclass
class Item:
    n: int
    size: Size = Size.SMALL

    def grown(self):
        return Item(self.n + OFFSET, Size.LARGE)


class TooLarge(Exception):
    pass


def shifted(n):
    return square(n) + OFFSET


def refuse(n):
    raise TooLarge(n)


def remember(value):
    STATE["value"] = value


def recall(n):
    return STATE["value"] + n


def put(queue, n):
    queue.put(shifted(n))


def in_a_pool(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        grown = pool.map(Item.grown, [Item(1)])[0]
        values = pool.map(shifted, [2, 3])
        # A fork of an ordinary task inherits Airflow's handler of SIGTERM, and may outlive the pool's terminate().
        pool.close()
        pool.join()
    return [values, grown == Item(11, Size.LARGE), grown.size is Size.LARGE]


def in_an_executor(method):
    context = multiprocessing.get_context(method)
    with concurrent.futures.ProcessPoolExecutor(1, context, remember, (5,)) as pool:
        failure = pool.submit(refuse, 7).exception()
        return [pool.submit(functools.partial(recall, 1)).result(), isinstance(failure, TooLarge), list(failure.args)]


@case()
def pool_fork():
    return in_a_pool("fork")


@case("fork", remote_args=["spawn"])
def pool_spawn(method):
    return in_a_pool(method)


@case("fork", remote_args=["forkserver"])
def pool_forkserver(method):
    return in_a_pool(method)


@case()
def executor_fork():
    return in_an_executor("fork")


@case("fork", remote_args=["spawn"])
def executor_spawn(method):
    return in_an_executor(method)


@case("fork", remote_args=["forkserver"])
def executor_forkserver(method):
    return in_an_executor(method)


@case("fork", remote_args=["spawn"])
def process_and_queue(method):
    context = multiprocessing.get_context(method)
    queue = context.Queue()
    context.Process(target=put, args=(queue, 4)).start()
    return queue.get(timeout=100)


@case("fork", remote_args=["spawn"])
def pool_within_a_pool(method):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(in_a_pool, method).result()


@case("fork", remote_args=["spawn"])
def pool_with_a_helper_that_imports_airflow(method):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return [pool.submit(cube, 3).result(), pool.submit(square, 3).result()]


@case(shifted, "fork", remote_args=[shifted, "spawn"])
def pool_with_a_helper_given_as_an_argument(work, method):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(work, 3).result()


@case(1, remote_args=[2])
def joblib_workers(workers):
    if workers == 1:
        return [shifted(2), cube(2)]
    from joblib import Parallel, delayed

    return Parallel(workers)(delayed(work)(2) for work in (shifted, cube))
