"""The manual's code is taken from dags/, or is run here. Its links lead somewhere."""

import re
import textwrap

import pytest
from airflow.sdk import DAG, task

import airflow_keras_remote
from airflow_keras_remote import operators, sensors
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_BY_THE_CLIENTS_TESTS = ("client.md", "testing-your-code.md")
EXAMPLE_LINES = {line.strip() for path in (ROOT / "dags").glob("*.py") for line in path.read_text().splitlines()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page):
    text = page.read_text()
    for block in re.findall(r"```python\n(.*?) *```", text, re.DOTALL):
        run_elsewhere = page.name in RUN_BY_THE_CLIENTS_TESTS or "Client(" in block
        if not run_elsewhere and not {line.strip() for line in block.splitlines()} <= EXAMPLE_LINES:
            public = {
                name: getattr(module, name)
                for module in (airflow_keras_remote, operators, sensors)
                for name in module.__all__
            }
            if "with DAG" in block:
                exec(textwrap.dedent(block), {})
                continue
            with DAG("page") as dag:
                exec(
                    textwrap.dedent(block),
                    {**public, "task": task, "fit": abs, "report": task(lambda _: None, task_id="r")},
                )
            assert dag.tasks
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", text)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in [
                re.sub("[.`]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", target.read_text(), re.M)
            ]
