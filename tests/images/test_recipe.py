"""Dependency files as people bring them."""

import os
import re
import subprocess
import venv
from datetime import timedelta

import pytest

from airflow_keras_remote import Image
from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images import hide_secrets
from airflow_keras_remote.images.dockerfile import build_files
from airflow_keras_remote.images.recipe import PYTHON

CLEAN = "keras-hub>=0.20,<1\nscikit-learn==1.5.0\n"
DAY = 86400


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        "# café\n".encode("cp1252") + CLEAN.encode(),
        b"# ours\n\n  Scikit_Learn == 1.5.0  # why\n\t\nKeras.Hub <1, >=0.20\nkeras-hub>=0.20,<1",
        "keras-hub\u00a0>=0.20,<1\nscikit-\\\nlearn==1.5.0".encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_image_as_the_list(kitchen, saved):
    assert kitchen.file(saved) == kitchen.recipe(CLEAN.split())
    assert kitchen.file(saved).requirements == "jax\nkeras\nkeras-hub<1,>=0.20\nscikit-learn==1.5.0\n"


def test_the_tag_follows_all_that_shapes_the_image(kitchen):
    plain = kitchen.recipe([])
    assert re.fullmatch("cpu-[0-9a-f]{16}", plain.tag)
    assert plain.base_image == f"python:{PYTHON}-slim"
    others = [{"requirements": ["six"]}, {"platform": "tpu"}, {"base_image": "mine:1"}, {"apt_packages": ["ffmpeg"]}]
    assert len({plain.tag, *(kitchen.recipe(**{"requirements": [], **each}).tag for each in others)}) == 5
    assert kitchen.recipe([], run_time=99 * DAY).tag == plain.tag


@pytest.mark.parametrize("refresh", ["daily", timedelta(days=1)])
def test_a_refresh_changes_the_tag_once_a_period_and_upgrades(kitchen, refresh):
    first, same_day, next_day = (kitchen.recipe([], refresh=refresh, run_time=at) for at in (0, DAY - 1, DAY))
    assert first.tag == same_day.tag != next_day.tag
    assert "--upgrade" in build_files(first)["install.sh"]


@pytest.mark.parametrize(
    ("given", "platform", "expected"),
    [
        ([], "tpu", ["jax[tpu]", "keras"]),
        ([], "gpu", ["jax[cuda12]", "keras"]),
        (["jax==0.9.0", "keras<4"], "tpu", ["jax[tpu]==0.9.0", "keras<4"]),
        (["jax[cuda12,k8s]"], "tpu", ["jax[k8s,tpu]", "keras"]),
        (["jax[cuda13]"], "gpu", ["jax[cuda13]", "keras"]),
        (["JAX[tpu]>=0.9"], "cpu", ["jax>=0.9", "keras"]),
        (["jax==0.9.0 # kr:keep", "libtpu==0.1  #kr:keep"], "tpu", ["jax==0.9.0", "keras", "libtpu==0.1"]),
    ],
)
def test_jax_suits_the_accelerator(kitchen, given, platform, expected):
    assert kitchen.lines(given, platform=platform) == expected


def test_jaxlib_and_libtpu_are_dropped_with_a_warning(kitchen):
    assert kitchen.lines(["jaxlib==0.4", "libtpu"]) == ["jax", "keras"]
    assert [line.partition(",")[0] for line in kitchen.said] == ["Warning: dropped jaxlib", "Warning: dropped libtpu"]


def test_includes_are_followed_from_the_including_file_and_hashed(kitchen):
    files = {"repo/dags/r.txt": "-r ../env/base.txt", "repo/env/base.txt": "six\n--constraint=pins.txt"}
    before = kitchen.recipe("r.txt", {**files, "repo/env/pins.txt": "six<2"})
    assert (before.requirements, before.constraints) == ("jax\nkeras\nsix\n", "six<2\n")
    assert kitchen.recipe("r.txt", {"repo/env/pins.txt": "six<3"}).tag != before.tag


def test_hashes_markers_and_extras_are_kept(kitchen):
    recipe = kitchen.file(
        """
        --require-hashes
        -e .
        jax==0.9.0 \\
            --hash=sha256:bb \\
            --hash=sha256:aa
            # via -r requirements.in
        numpy==1.26 ; python_version < '3.12'
        numpy==2.0 ; python_version >= '3.12'
        requests[socks]
    """,
        platform="tpu",
    )
    assert recipe.requirements.splitlines() == [
        "jax[tpu]==0.9.0 --hash=sha256:aa --hash=sha256:bb",
        "keras",
        'numpy==1.26 ; python_version < "3.12"',
        'numpy==2.0 ; python_version >= "3.12"',
        "requests[socks]",
    ]
    assert "line 3: skipped '-e .'" in kitchen.said[0]


@pytest.mark.parametrize(("revision", "warnings"), [("@main", 1), ("", 1), ("@" + "a1" * 20, 0)])
def test_a_git_url_brings_git_and_a_branch_draws_a_warning(kitchen, revision, warnings):
    recipe = kitchen.recipe([f"tool @ git+https://git.example/team/tool.git{revision}"])
    assert recipe.apt_packages == ("git",)
    assert sum("not pinned to a commit" in line for line in kitchen.said) == warnings


@pytest.mark.parametrize(
    "line",
    [
        "--extra-index-url https://me:{}@index.example/simple",
        "-i https://{}@index.example/simple",
        "--index-url=https://index.example/{}/team/simple/",
        "--find-links https://index.example/wheels?key={}",
        "tool @ git+https://{}@git.example/tool.git",
        "--index-url https://index.example/${{INDEX_TOKEN}}/simple",
    ],
)
def test_a_token_is_in_no_file_or_log_and_rotating_it_keeps_the_image(kitchen, monkeypatch, line):
    recipes = []
    for token in ("Xy7kQ2mNp9Lw4Rt8", "0f3a9c1e5b7d2f4a6c8e"):
        monkeypatch.setenv("INDEX_TOKEN", token)
        recipes.append(kitchen.recipe([line.format(token)]))
        assert token not in repr([build_files(recipes[-1]), recipes[-1], kitchen.said])
        assert token in "".join(recipes[-1].secrets.values())
    assert recipes[0].tag == recipes[1].tag


def test_indexes_that_differ_in_plain_words_give_different_images(kitchen):
    paths = ("whl/cpu", "whl/cu121", "my-project-123456/simple", "my-project-654321/simple")
    assert len({kitchen.recipe([f"-i https://index.example/{path}"]).tag for path in paths}) == len(paths)


PYPROJECT = """
    [project]
    name = "My.App"
    version = "{version}"
    dependencies = ["six"]
    optional-dependencies = {{ plots = ["matplotlib"], all = ["my-app[plots]"], unused = ["pandas"] }}
    [dependency-groups]
    test = ["pytest"]
    dev = [{{ include-group = "test" }}]
"""


def test_of_a_pyproject_only_the_chosen_dependencies_count(kitchen):
    recipes = [
        kitchen.file(PYPROJECT.format(version=v), "pyproject.toml", extras=["ALL"], groups=["dev"]) for v in "12"
    ]
    assert recipes[0] == recipes[1] == kitchen.recipe(["six", "matplotlib", "pytest"])


@pytest.mark.parametrize(
    "table",
    [
        "[tool.setuptools.dynamic]\ndependencies.file = ['a.txt']\noptional-dependencies.plots.file = 'env/b.txt'",
        "[tool.hatch.metadata.hooks.requirements_txt]\nfiles = ['a.txt']\noptional-dependencies.plots = ['env/b.txt']",
    ],
)
def test_dynamic_dependencies_are_read_from_their_files(kitchen, table):
    pyproject = f"[project]\nname = 'app'\ndynamic = ['dependencies', 'optional-dependencies']\n{table}"
    files = {"repo/pyproject.toml": pyproject, "repo/a.txt": "six # why", "repo/env/b.txt": "plots"}
    assert kitchen.lines(files=files) == ["jax", "keras", "six"]
    assert kitchen.lines(extras=["plots"]) == ["jax", "keras", "plots", "six"]


@pytest.mark.parametrize(
    ("line", "lines"),
    [
        ("pyyaml==6.0.2 --no-binary=pyyaml", ["--no-binary pyyaml", "pyyaml==6.0.2"]),
        ("six; os_name != 'a --b' --only-binary :all:", ["--only-binary :all:", "six; os_name != 'a --b'"]),
        ("--pre -i https://a.example --trusted-host a", ["--pre", "-i https://a.example", "--trusted-host a"]),
    ],
)
def test_options_that_share_a_line_are_honoured(kitchen, line, lines):
    assert kitchen.recipe([line]) == kitchen.recipe(lines) != kitchen.recipe(lines[1:])


def test_the_nearest_file_is_used_and_named_but_none_beyond_the_project(kitchen):
    assert kitchen.lines(files={"requirements.txt": "outside", "repo/dags/pyproject.toml": "[tool.ruff]"}) == [
        "jax",
        "keras",
    ]
    assert kitchen.lines(files={"repo/requirements.txt": "six"}) == ["jax", "keras", "six"]
    assert kitchen.said[-1] == f"Using the requirements in {kitchen.root}/repo/requirements.txt."


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"r.txt": "six\n-r gone.txt"}, r"r.txt, line 2: it includes .*gone.txt, which does not exist"),
        ({"r.txt": "-r b.txt", "b.txt": "\n\n-r r.txt"}, r"b.txt, line 3: it makes a cycle: r.txt -> b.txt -> r.txt"),
        ({"r.txt": "six\nnumpy @ file:///croot/numpy_1/work"}, r"r.txt, line 2: .*pip list --format=freeze"),
        ({"r.txt": "numpy=1.26=py311"}, r"conda's syntax. Write 'numpy==1.26'"),
        ({"r.txt": "-e ../library"}, r"is a local path"),
        ({"r.txt": "six numpy"}, r"line 1: 'six numpy' is not a requirement"),
        ({"r.txt": "-i https://${UNSET_TOKEN}@index.example"}, r"\$\{UNSET_TOKEN\}, which is not set"),
        ({"r.txt": "--no-deps"}, r"the option --no-deps is not supported"),
        ({"r.txt": "six --global-option=build_ext"}, r"line 1: the option --global-option is not supported"),
        ({"r.txt": "torch -i https://index.example"}, r"--index-url cannot hold for one package alone"),
        ({"r.txt": "six --config-settings=pure"}, r"--config-settings needs a named package and a value"),
        ({"r.txt": "six --hash=abc"}, r"--hash needs a value such as sha256:"),
        ({"uv.lock": ""}, r"needs its pyproject.toml beside it"),
        ({"uv.lock": "<<<<<<<", "pyproject.toml": "[project]\nname='a'\nversion='1'"}, r"uv cannot export"),
        ({"Pipfile.lock": ""}, r"is a lock file. Run `pipenv requirements"),
        ({"pyproject.toml": "[project]", "pdm.lock": ""}, r"has pdm.lock beside it.*`pdm export"),
        ({"pyproject.toml": "project = 1"}, r"project must be a table"),
        ({"pyproject.toml": "[project]\ndynamic = ['dependencies']"}, r"has dynamic dependencies"),
        ({"pyproject.toml": "[tool.ruff]"}, r"has no \[project\] table"),
        ({"pyproject.toml": "[project"}, r"is not valid TOML"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_place_and_fix(kitchen, files, message):
    with pytest.raises(InvalidJobError, match=message):
        kitchen.recipe(next(iter(files)), {f"repo/dags/{name}": text for name, text in files.items()})


def test_a_path_that_does_not_exist_is_no_empty_environment(kitchen):
    with pytest.raises(InvalidJobError, match=r"dags/scikit-learn does not exist.*to name packages, pass a list"):
        kitchen.recipe("scikit-learn")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"apt_packages": "git"}, "apt_packages must be a list"),
        ({"apt_packages": ["git; reboot"]}, "is not the name of a Debian package"),
        ({"base_image": "a\nRUN b"}, "base_image must be a reference"),
        ({"refresh": "dayly"}, "Did you mean 'daily'"),
    ],
)
def test_a_wrong_image_is_refused_as_the_dag_is_parsed(options, message):
    with pytest.raises(InvalidJobError, match=message):
        Image(**options)


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("-f https://data.example/whl/{}.html", ["torch-2.4.0+cpu", "torch-2.5.0+cu121"]),
        ("--extra-index-url https://us-python.pkg.dev/{}/py/simple", ["ml-staging-4f2a", "ml-production-9c1b"]),
        ("--extra-index-url https://wheels.example/{}", ["0f3a9c1e5b" * 4, "7d2f4a6c8e" * 4]),
        ("m @ https://example.com/m.zip?ref={}", ["v1", "v2"]),
        ("m @ git+https://example.com/o/m@${{REVISION}}", ["0f3a9c1", "7d2f4a6"]),
    ],
)
def test_what_says_which_package_is_no_secret_and_changes_the_image(kitchen, monkeypatch, line, values):
    recipes = []
    for value in values:
        monkeypatch.setenv("REVISION", value)
        recipes.append(kitchen.recipe([line.format(value)]))
    assert recipes[0].tag != recipes[1].tag
    assert not recipes[0].secrets


def test_the_installers_output_and_notes_lose_their_tokens(tmp_path):
    venv.create(tmp_path)
    note = next(tmp_path.glob("lib/*/site-packages")) / "mine-1.0.dist-info" / "direct_url.json"
    script = f"mkdir {note.parent}; echo from h/?token=Xy7kQ2mN | tee {note} >&2; exit 3"
    command = [tmp_path / "bin/python", hide_secrets.__file__, "/bin/sh", "-c", script]
    done = subprocess.run(command, env={**os.environ, "KERAS_REMOTE_HIDDEN": "Xy7kQ2mN"}, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr, note.exists()) == (3, b"from h/?token=***\n", b"", False)
