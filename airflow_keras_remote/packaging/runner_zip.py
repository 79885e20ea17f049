"""Packs the runner, which travels with every job so that images need nothing of ours."""

from __future__ import annotations

import functools
import importlib.util
import io
import marshal
import zipfile
from importlib import resources
from importlib.machinery import SourceFileLoader

from airflow_keras_remote.packaging.bytecode import renamed

_MAIN = "from airflow_keras_remote.runtime.main import main\n\nif __name__ == '__main__':\n    main()\n"


@functools.cache
def runner_zip() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("__main__.py", _MAIN)
        archive.writestr("airflow_keras_remote/__init__.py", "")
        for package, folder in (
            ("airflow_keras_remote.runtime", "airflow_keras_remote/runtime"),
            ("cloudpickle", "vendor/cloudpickle"),
        ):
            for file in resources.files(package).iterdir():
                if file.name.endswith(".py"):
                    archive.writestr(name := f"{folder}/{file.name}", source := file.read_bytes())
                    archive.writestr(f"{name}c", _bytecode(str(file), source, name))
    return buffer.getvalue()


def _bytecode(path: str, source: bytes, name: str) -> bytes:
    """Python cannot cache what it compiles from a zip. Another version of it ignores this, and reads the source."""
    unchecked_hash = b"\1\0\0\0" + importlib.util.source_hash(source)
    # From Python's cache of this installation, which is many times faster than compiling.
    code = SourceFileLoader(name, path).get_code(name)
    assert code
    return importlib.util.MAGIC_NUMBER + unchecked_hash + marshal.dumps(renamed(code, name))
