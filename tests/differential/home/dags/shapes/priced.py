"""Holds nothing of Airflow's, but cannot be imported without it."""

from shapes.tasks import REGION


def price():
    return f"3 in the {REGION}"
