"""An Airflow DAG whose helpers are beside it, in plugins/ and in include/."""

import importlib

import shapes.tasks
from both_ways import both, by_hand, case, new_dag, refused
from helper import words
from include import maths
from include.maths import triple
from shapes.area import SETTINGS, UNSET, or_default, square
from shapes.priced import price
from toolkit.hooks import slug

dag = new_dag(__name__)


@case()
def plugin_inside():
    from helper import double

    return double(2)


@case()
def plugin_at_the_top_with_its_data():
    return words()


@case()
def plugin_that_imports_airflow():
    return slug("a b")


@case()
def plugin_by_import_module():
    return importlib.import_module("helper").double(3)


@case()
def include_at_the_top():
    return triple(2)


@case()
def include_inside_with_its_data():
    from include.maths import query

    return query()


@case()
def include_that_imports_a_plugin():
    return maths.sextuple(1)


@by_hand
def written_in_include():
    """The function is include.maths's."""


for decorated in both(maths.written_in_include, dag):
    decorated()


@case()
def sibling_that_imports_airflow_as_a_module():
    return shapes.tasks.cube(2)


@case()
def sibling_that_imports_airflow_inside():
    from late_tools import whisper

    return whisper("A")


@case()
def sibling_that_imports_airflow_through_another():
    return price()


@case()
def state_shared_with_a_sibling():
    SETTINGS["scale"] = 10
    try:
        return [square(2), or_default(UNSET)]
    finally:
        SETTINGS["scale"] = 1


@refused("shapes.tasks.region -> Variable is an Airflow object")
def sibling_that_uses_airflow():
    return shapes.tasks.region()


@refused("late_tools.region -> Variable is an Airflow object")
def sibling_that_uses_airflow_inside():
    from late_tools import region

    return region()
