"""Makes recipes from the files of a small repository."""

import os
import subprocess

import uv

from airflow_keras_remote import Image
from airflow_keras_remote.images.project import Project
from airflow_keras_remote.images.recipe import make_recipe
from tests.support.files import write_files

# A build backend that needs no download. As setuptools does, it writes beside the source.
BACKEND = """
    import pathlib, tomllib, zipfile

    def build_wheel(folder, config_settings=None, metadata_directory=None):
        project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
        name, info = project["name"], project["name"] + "-1.0.dist-info"
        pathlib.Path(name + ".egg-info").mkdir(exist_ok=True)
        needs = "".join(f"Requires-Dist: {each}\\n" for each in project["dependencies"])
        with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
            source = pathlib.Path(f"src/{name}.py").read_text()
            wheel.writestr(f"{name}.py", f"{source}\\nSETTINGS = {config_settings}")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n{needs}")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
            wheel.writestr(f"{info}/RECORD", "")
        return f"{name}-1.0-py3-none-any.whl"
"""


class Kitchen:
    def __init__(self, root):
        self.root, self.said = root, []
        self.project = Project(root / "repo/dags", root / "repo")
        self.project.folder.mkdir(parents=True)

    def recipe(self, requirements=None, files=(), platform="cpu", run_time=0, **options):
        write_files(self.root, dict(files))
        return make_recipe(Image(requirements, **options), platform, self.project, run_time, self.said.append)

    def file(self, content, name="requirements.txt", **options):
        return self.recipe(name, {f"repo/dags/{name}": content}, **options)

    def lines(self, *args, **options):
        return self.recipe(*args, **options).requirements.splitlines()


def package(folder, name, source="", dependencies=(), more=""):
    pyproject = f"""
        [project]
        name = "{name}"
        version = "1.0"
        dependencies = {list(dependencies)}
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
        {more}
    """
    return {f"{folder}/pyproject.toml": pyproject, f"{folder}/backend.py": BACKEND, f"{folder}/src/{name}.py": source}


def workspace(root, index_url):
    """The root needs x, which needs y, another member, and mine, from the index."""
    pyproject = f"""
        [project]
        name = "app"
        version = "1.0"
        requires-python = ">=3.11"
        dependencies = ["x"]
        optional-dependencies = {{ plots = ["plots>=1"] }}
        [dependency-groups]
        dev = ["linter"]
        [tool.uv]
        workspace = {{ members = ["packages/*"] }}
        sources = {{ x = {{ workspace = true }} }}
        index = [{{ name = "our-index", url = "{index_url}", default = true }}]
    """
    x_sources = "[tool.uv.sources]\n        y = { workspace = true }"
    members = {
        **package(
            "packages/the x", "x", "import mine, y; WORDS = f'x, {y.WORD}, {mine.VERSION}'", ["y", "mine"], x_sources
        ),
        **package("packages/y", "y", "WORD = 'y'"),
    }
    return write_files(root, {"pyproject.toml": pyproject, **members})


def run_uv(folder, *arguments):
    env = {name: value for name, value in os.environ.items() if name != "UV_CONSTRAINT"}
    subprocess.run([uv.find_uv_bin(), "--quiet", "--no-cache", *arguments], cwd=folder, env=env, check=True)
