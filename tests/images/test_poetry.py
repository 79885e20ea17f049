"""Poetry's tables."""

import pytest

from airflow_keras_remote.errors import InvalidJobError
from tests.images.kitchen import package


def recipe_of(kitchen, lines, **options):
    return kitchen.file(f'[tool.poetry.dependencies]\npython = "^3.11"\n{lines}', "pyproject.toml", **options)


@pytest.mark.parametrize(
    ("given", "meaning"),
    [
        ('"^1.16"', ">=1.16,<2"),
        ('"^0.2.3"', ">=0.2.3,<0.3"),
        ('"^0.0.3"', ">=0.0.3,<0.0.4"),
        ('"^0.0"', ">=0.0,<0.1"),
        ('"^0"', ">=0,<1"),
        ('"^2.0.0rc1"', ">=2.0.0rc1,<3"),
        ('"~1.2.3"', ">=1.2.3,<1.3"),
        ('"~1"', ">=1,<2"),
        ('"~=1.2"', "~=1.2"),
        ('"1.2.*"', "==1.2.*"),
        ('"1.x"', "==1.*"),
        ('"*"', ""),
        ('"1.2.3"', "==1.2.3"),
        ('"=1.2.3+cpu"', "==1.2.3+cpu"),
        ('">= 1.2 < 1.5, != 1.3"', ">=1.2,<1.5,!=1.3"),
        ('{ version = "^1", extras = ["b", "a"] }', "[a,b]>=1,<2"),
        ('{ version = "1", python = "^3.9" }', '==1; python_version >= "3.9" and python_version < "4"'),
        ('{ python = "<3.9.2 || 3.12" }', '; python_full_version < "3.9.2" or python_version == "3.12"'),
        (
            "{ platform = 'linux', markers = \"os_name == 'a' or os_name == 'b'\" }",
            '; (os_name == "a" or os_name == "b") and sys_platform == "linux"',
        ),
        ('{ git = "https://git.example/six.git", tag = "v1" }', " @ git+https://git.example/six.git@v1"),
        ('{ git = "git@git.example:a/six", subdirectory = "b" }', " @ git+ssh://git@git.example/a/six#subdirectory=b"),
        ('{ url = "https://files.example/six.whl" }', " @ https://files.example/six.whl"),
    ],
)
def test_a_constraint_means_what_it_does_to_poetry(kitchen, given, meaning):
    assert recipe_of(kitchen, f"six = {given}") == kitchen.recipe([f"six{meaning}"])


def test_extras_groups_and_several_constraints(kitchen):
    tables = """
numpy = [{ version = "<2", python = "<3.12" }, { version = ">=2", python = ">=3.12" }]
Plots = { version = "*", optional = true }
[tool.poetry.extras]
all = ["plots"]
[tool.poetry.dev-dependencies]
linter = "*"
[tool.poetry.group.test]
include-groups = ["dev"]
dependencies = { pytest = "*" }
[tool.poetry.group.unread.dependencies]
odd = "1 || 2"
"""
    numpy = ['numpy<2 ; python_version < "3.12"', 'numpy>=2 ; python_version >= "3.12"']
    assert recipe_of(kitchen, tables) == kitchen.recipe(numpy)
    chosen = recipe_of(kitchen, tables, extras=["all"], groups=["test"])
    assert chosen == kitchen.recipe([*numpy, "plots", "linter", "pytest"])


def test_poetrys_groups_beside_standard_dependencies(kitchen):
    pyproject = 'project.dependencies = ["six (>=1,<2)"]\ntool.poetry.group.test.dependencies.pytest = "^8"'
    assert kitchen.file(pyproject, "pyproject.toml", groups=["test"]) == kitchen.recipe(["six>=1,<2", "pytest>=8,<9"])


def test_a_path_is_built_into_the_image(kitchen):
    files = kitchen.recipe(["../x"], package("repo/x", "x")).files
    assert recipe_of(kitchen, 'x = { path = "../x", develop = true }').files == files != {}


def test_sources_are_asked_in_poetrys_order_with_its_logins(kitchen, monkeypatch):
    monkeypatch.setenv("POETRY_HTTP_BASIC_OURS_USERNAME", "me")
    monkeypatch.setenv("POETRY_HTTP_BASIC_OURS_PASSWORD", "s3cret")
    sources = """six = { source = "ours" }
[[tool.poetry.source]]
name = "last"
url = "https://last.example"
priority = "supplemental"
[[tool.poetry.source]]
name = "ours"
url = "https://ours.example"
"""
    recipe = recipe_of(kitchen, sources)
    assert recipe.requirements.splitlines()[:2] == [
        "--extra-index-url https://${KERAS_REMOTE_SECRET_0}@ours.example",
        "--index-url https://last.example",
    ]
    assert (list(recipe.secrets.values()), recipe.installer_arguments) == (["me:s3cret"], ())


def test_a_lock_holds_versions_and_commits(kitchen):
    lock = """
        package = [
            { name = "six", version = "1.16.0" },
            { name = "numpy", version = "1.26", markers = 'python_version < "3.12"' },
            { name = "numpy", version = "2.1", markers = { main = 'python_version >= "3.12"' } },
            { name = "tool", version = "1", source = { type = "git", resolved_reference = "0f3a9c1" } },
        ]
    """
    pyproject = '[tool.poetry.dependencies]\nsix = "^1 || ^2"\ntool = { git = "https://git.example/t", branch = "b" }'
    recipe = kitchen.recipe("poetry.lock", {"repo/dags/poetry.lock": lock, "repo/dags/pyproject.toml": pyproject})
    assert recipe == kitchen.recipe()
    assert recipe.requirements == "jax\nkeras\nsix\ntool @ git+https://git.example/t@0f3a9c1\n"
    assert recipe.constraints.splitlines() == [
        'numpy==1.26 ; python_version < "3.12"',
        'numpy==2.1 ; python_version >= "3.12"',
        "six==1.16.0",
    ]
    for damaged, message in (("", "does not have six"), ("[[package]]\nversion = '1'", "a package with no name")):
        with pytest.raises(InvalidJobError, match=f"{message}.*Run `poetry lock`"):
            kitchen.file(damaged, "poetry.lock")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('six = "^1 || ^3"', r"the dependency six: a requirement cannot say '\^1 \|\| \^3'"),
        ('six = "latest"', "the dependency six: 'latest' is not a version constraint"),
        ("six = 1.10", "the dependency six: its version must be a string"),
        ('ruamel.yaml = "*"', "A name with a dot needs quotes"),
        ('torch = { source = "gpu" }', "takes torch from gpu, which is not its first source. Run `poetry export"),
    ],
)
def test_what_no_requirement_can_say_is_refused_by_name(kitchen, line, message):
    with pytest.raises(InvalidJobError, match=message):
        recipe_of(kitchen, line)
