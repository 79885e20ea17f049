"""uv's projects, locked by uv itself."""

import pytest

from airflow_keras_remote.errors import InvalidJobError
from airflow_keras_remote.images.dockerfile import build_source
from tests.images.kitchen import package, run_uv, workspace
from tests.support.files import write_files
from tests.support.package_index import serving_packages


@pytest.fixture
def repo(kitchen, index):
    index.versions |= {"plots": "1.5", "linter": "2.0"}
    return workspace(kitchen.project.root, index.url)


def named(recipe):
    return [line.partition(" --hash")[0] for line in recipe.requirements.splitlines() if line[0] not in "-."]


def modules(recipe):
    return sorted(name.rpartition("/")[2] for name in recipe.files if "/src/" in name)


def test_a_lock_gives_its_versions_with_the_chosen_extras_and_groups(kitchen, repo, index):
    run_uv(repo, "lock")
    locked = (repo / "uv.lock").read_bytes()
    index.versions.clear()
    plain = kitchen.recipe("../uv.lock")
    assert plain == kitchen.recipe("../pyproject.toml") == kitchen.recipe()
    assert plain.requirements.startswith(f"--index-url {index.url}\n")
    assert "mine==1.0 --hash=sha256:" in plain.requirements
    assert (named(plain), modules(plain)) == (["jax", "keras", "mine==1.0"], ["x.py", "y.py"])
    more = kitchen.recipe(extras=["plots"], groups=["dev"])
    assert named(more) == ["jax", "keras", "linter==2.0", "mine==1.0", "plots==1.5"]
    member = kitchen.recipe("../packages/the x/pyproject.toml")
    assert (named(member), modules(member)) == (named(plain), ["y.py"])
    assert (repo / "uv.lock").read_bytes() == locked
    with pytest.raises(InvalidJobError, match="plot"):
        kitchen.recipe(extras=["plot"])


def test_a_workspaces_export_and_its_unlocked_project_bring_the_same_members(kitchen, repo):
    unlocked = kitchen.recipe()
    run_uv(repo, "export", "--no-dev", "--output-file=dags/editable.txt")
    run_uv(repo, "export", "--no-dev", "--no-editable", "--output-file=plain.txt")
    assert kitchen.recipe("editable.txt") == kitchen.recipe("../plain.txt")
    assert unlocked.files == kitchen.recipe("editable.txt").files == kitchen.recipe("../uv.lock").files
    assert modules(unlocked) == ["x.py", "y.py"]


@pytest.mark.parametrize(("old", "new"), [('["x"]', '["x", "six"]'), ("plots>=1", "plots>=2")])
def test_a_lock_that_is_older_than_its_project_is_refused(kitchen, repo, old, new):
    run_uv(repo, "lock")
    (repo / "pyproject.toml").write_text((repo / "pyproject.toml").read_text().replace(old, new))
    with pytest.raises(
        InvalidJobError, match=r"was made before pyproject.toml asked for (six|plots>=2). Run `uv lock`"
    ):
        kitchen.recipe(extras=["plots"])


def test_a_lock_keeps_its_private_index_its_login_and_its_overrides(kitchen, index, monkeypatch):
    monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "s3c/ret")
    with serving_packages() as private:
        private.token = "s3c/ret"
        pyproject = f"""
            project = {{ name = "app", version = "1", requires-python = ">=3.11", dependencies = ["mine<1", "jax"] }}
            [tool.uv]
            override-dependencies = ["mine>=1"]
            sources.mine.index = "our-own"
            index = [
                {{ name = "our-own", url = "{private.url}", explicit = true }},
                {{ url = "{index.url}", default = true }},
            ]
        """
        run_uv(write_files(kitchen.project.root, {"pyproject.toml": pyproject}), "lock")
    recipe = kitchen.recipe(platform="tpu")
    assert recipe.requirements.splitlines()[:2] == [
        f"--extra-index-url {private.url.replace('://', '://${KERAS_REMOTE_SECRET_0}@')}",
        f"--index-url {index.url}",
    ]
    assert list(recipe.secrets.values()) == ["me:s3c%2Fret"]
    assert named(recipe) == ["jax[tpu]==1.0", "keras", "mine==1.0"]
    assert build_source(recipe)["overrides.txt"].content.startswith(b"mine==1.0 --hash")


def test_the_tag_follows_a_local_packages_files_and_nothing_else_about_it(kitchen, tmp_path):
    def tag(files, line="-e ./packages/x"):
        return kitchen.recipe([line], {f"repo/{name}": text for name, text in files.items()}).tag

    first = tag({**package("packages/x", "x", "A = 1"), ".gitignore": "*.log"})
    litter = ["run.log", ".pgpass", "src/x.egg-info/PKG-INFO", "src/__pycache__/x.pyc", "../../dags/dag.py"]
    assert tag({f"packages/x/{name}": "litter" for name in litter}) == first
    assert any("Not shipped" in line and ".pgpass" in line for line in kitchen.said)
    assert tag(package("moved", "x", "A = 1"), "..\\moved") == first
    assert tag({}, (tmp_path / "repo/moved").as_uri()) == first
    assert tag(package("packages/x", "x", "A = 2")) != first


def test_a_local_package_keeps_its_name_extras_and_marker(kitchen):
    files = {**package("repo/x", "x"), "repo/dags/w-1-py3-none-any.whl": "a wheel"}
    given = ["-e ../x[b,a] ; os_name == 'posix'", "X[a] @ ../x", "w-1-py3-none-any.whl"]
    recipe = kitchen.recipe(given, files)
    folder, wheel = (next(name for name in recipe.files if name.endswith(end)) for end in ("/backend.py", ".whl"))
    folder = folder.removesuffix("/backend.py")
    expected = {f'./{folder}[a,b] ; os_name == "posix"', f"x[a] @ ./{folder}", f"./{wheel}", "jax", "keras"}
    assert set(recipe.requirements.splitlines()) == expected


def test_a_source_also_holds_for_a_dynamic_dependency(kitchen):
    pyproject = """
        project = { name = "app", dynamic = ["dependencies"] }
        tool.setuptools.dynamic.dependencies.file = "a.txt"
        tool.uv.sources.x.path = "x"
    """
    recipe = kitchen.recipe(files={"repo/pyproject.toml": pyproject, "repo/a.txt": "x>=1", **package("repo/x", "x")})
    assert modules(recipe) == ["x.py"]


def test_uvs_settings_are_honoured_without_a_lock(kitchen):
    pyproject = """
        [project]
        name = "app"
        dependencies = ["tool[fast]", "wheel", "ours"]
        [tool.uv]
        constraint-dependencies = ["numpy<3"]
        override-dependencies = ["protobuf>=5"]
        exclude-newer = "2026-01-01"
        index = [{ name = "a", url = "https://a.example" }, { name = "b", url = "https://b.example", explicit = true }]
        [tool.uv.sources]
        tool = { git = "https://git.example/tool", rev = "0f3a9c1", subdirectory = "lib" }
        wheel = [{ url = "https://files.example/w.whl", marker = "os_name == 'posix'" }]
        ours = { index = "a" }
        unused = { index = "b" }
    """
    recipe = kitchen.file(pyproject, "pyproject.toml")
    assert recipe.requirements.splitlines() == [
        *("--extra-index-url https://a.example", "jax", "keras", "ours", "tool[fast]"),
        "tool[fast] @ git+https://git.example/tool@0f3a9c1#subdirectory=lib",
        *("wheel", 'wheel @ https://files.example/w.whl ; os_name == "posix"'),
    ]
    # As uv does it, the first index that has a name wins.
    assert (recipe.constraints, recipe.overrides, recipe.installer_arguments) == ("numpy<3\n", "protobuf>=5\n", ())
    assert "tool.uv.exclude-newer counts only through a lock file" in kitchen.said[0]
    with pytest.raises(InvalidJobError, match=r"tool.uv.sources.unused counts only through a lock file. Run `uv lock`"):
        kitchen.file(pyproject.replace('"ours"]', '"unused"]'), "pyproject.toml")
