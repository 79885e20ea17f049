"""Imports Airflow, within a package that does not."""

from airflow.sdk import Variable

from .area import square

REGION = "west"


def cube(side):
    return side * square(side)


def region():
    return Variable.get("region")
