"""An Airflow DAG of code that looks at its own module, file and annotations."""

import asyncio
import contextlib
import functools
import inspect
import json
import logging
import pickle
import random
import sys
import typing
from os import environ
from pathlib import Path
from random import random as draw

import pendulum
from airflow.sdk import Context
from both_ways import case, new_dag

dag = new_dag(__name__)
HERE = Path(__file__).parent
CALLS = []
log = logging.getLogger(__name__)
log.setLevel(logging.DEBUG)


class Point:
    """A place."""

    def __init__(self, x):
        self.x = x

    class Unit:
        pass


def build_small():
    return Point(1).x


def build_from_a_package_that_the_job_lacks():
    return pendulum.now()


def scale(point: Point, by: list[int] | None = None, note: "Point" = None) -> float:
    return point.x


def uses_airflows_types(n: int, context: Context = None, when: pendulum.DateTime = None):
    return n


@functools.singledispatch
def describe(value):
    return "something"


@describe.register
def _(value: int):
    return "a number"


@describe.register(list)
def _(value):
    return [describe(each) for each in value]


def counted(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return [function.__name__, function(*args, **kwargs)]

    return wrapper


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@contextlib.contextmanager
def noting(name):
    CALLS.append(name)
    yield
    CALLS.clear()


def set_level():
    global LEVEL
    LEVEL = 3


@case()
def files_beside_it():
    text = (HERE / "configs" / "model.json").read_text()
    return [Path(__file__).name, json.loads(text), Path(__file__).with_name("both_ways.py").is_file()]


@case()
def its_modules_name():
    module = sys.modules[__name__]
    return [__name__, Point.__module__, module.build_small(), inspect.getmodule(Point) is module, __doc__]


@case("small")
def helper_chosen_by_name(size):
    return [globals()[f"build_{size}"](), eval("build_small() + 1")]


@case()
def its_own_source():
    return [inspect.getsource(build_small), inspect.getsource(Point), Point.__doc__, Point.Unit.__qualname__]


@case()
def type_hints():
    hints = typing.get_type_hints(scale)
    return [hints["point"] is Point, hints["note"] is Point, str(hints["by"]), str(inspect.signature(scale))]


@case()
def annotations_that_name_airflow_or_a_missing_package(context: Context = None):
    return [uses_airflows_types(1), typing.get_type_hints(build_small), list(uses_airflows_types.__annotations__)]


@case()
def single_dispatch():
    return describe([1, "a"])


@case()
def plain_pickle():
    point, function, unit = pickle.loads(pickle.dumps([Point(2), fibonacci, Point.Unit()]))
    return [point.x, function is fibonacci, type(unit) is Point.Unit]


@case()
def logger_set_up_at_import():
    log.debug("working")
    return [log.name, log.isEnabledFor(logging.DEBUG), log is logging.getLogger(__name__)]


@case(2)
@counted
def decorated(n, plus=Point(3), *, times=2):  # noqa: B008
    return (n + plus.x) * times


@case()
def globals_that_change():
    set_level()
    with noting("inside"):
        return [LEVEL, list(CALLS), sys.modules[__name__].CALLS is CALLS, fibonacci(30)]


@case()
def state_of_the_standard_library():
    import os

    environ["SET_BY_THE_FUNCTION"] = "yes"
    random.seed(1)
    return [os.getenv("SET_BY_THE_FUNCTION"), draw()]


@case()
async def coroutine():
    return await asyncio.gather(asyncio.sleep(0, 1), asyncio.to_thread(fibonacci, 10))


def make_closure(factor):
    @case(4)
    def closure(n):
        return [factor * each for each in map(lambda k: k + factor, range(n))]  # noqa: C417


make_closure(3)
