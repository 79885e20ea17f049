"""A private package index, whose tiny stand-ins for Keras and JAX make a real build quick."""

import base64
import contextlib
import functools
import hashlib
import http.server
import io
import threading
import zipfile
from pathlib import Path

import uv


@functools.cache
def wheel(name, version):
    files = {f"{name}.py": f"VERSION = {version!r}"}
    if name == "uv":
        files = {f"uv-{version}.data/scripts/uv": Path(uv.find_uv_bin()).read_bytes()}
    info = f"{name}-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: tpu\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, content)
    return buffer.getvalue()


def wheel_hash(name, version):
    return f"sha256:{hashlib.sha256(wheel(name, version)).hexdigest()}"


def _link(name, version):
    file = f"{name}-{version}-py3-none-any.whl"
    return f'<a href="{file}#{wheel_hash(name, version).replace(":", "=")}">{file}</a>'


class PackageIndex(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.versions = {"jax": "1.0", "keras": "3.0", "mine": "1.0", "uv": "0.99"}
        self.older = {}
        self.token = None
        self.url = f"http://127.0.0.1:{self.server_port}/simple"

    def option(self, token=None):
        """The line that names this index. From now on it wants that token, if there is one."""
        self.token = token
        return f"--index-url http://{f'me:{token}@' if token else ''}127.0.0.1:{self.server_port}/simple"


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        login = base64.b64encode(f"me:{self.server.token}".encode()).decode()
        name = self.path.strip("/").rpartition("/")[2].partition("-")[0]
        version = self.server.versions.get(name)
        if self.server.token and self.headers["Authorization"] != f"Basic {login}":
            return self.send_error(401)
        if not version:
            return self.send_error(404)
        if self.path.endswith(".whl"):
            body = wheel(name, self.path.rpartition("/")[2].split("-")[1])
        else:
            body = "".join(_link(name, each) for each in (self.server.older.get(name), version) if each).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            return self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving_packages():
    with PackageIndex() as index:
        threading.Thread(target=index.serve_forever, args=(0.05,), daemon=True).start()
        yield index
        index.shutdown()
