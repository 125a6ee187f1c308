"""Small real wheels, and a package index on loopback that serves them."""

import base64
import hashlib
import importlib.metadata
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def _zipped(stem, files, tag):
    def line(name, data):
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        return f"{name},sha256={digest},{len(data)}\n"

    files = {
        name: data if isinstance(data, bytes) else data.encode() for name, data in files.items()
    }
    info = f"{stem}.dist-info"
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode()
    record = "".join(line(*item) for item in files.items()) + f"{info}/RECORD,,\n"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in (*files.items(), (f"{info}/RECORD", record)):
            archive.writestr(zipfile.ZipInfo(name), data)
    return f"{stem}-{tag}.whl", buffer.getvalue()


def wheel(name, version, *requires, files=None, tag="py3-none-any"):
    """A file name and its bytes."""
    module = name.replace("-", "_").replace(".", "_")
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {each}\n" for each in requires)
    own = {f"{module}/__init__.py": f"VERSION = {version!r}\n"} if files is None else files
    return _zipped(
        f"{module}-{version}", {**own, f"{module}-{version}.dist-info/METADATA": metadata}, tag
    )


def framework(name, version, *requires, parts=0):
    """Like torch or executorch: with a header to compile against, and `parts` to install slowly."""
    cuda = version.partition("+cu")[2]
    files = {
        f"{name}/__init__.py": f"VERSION = {version!r}\n",
        f"{name}/version.py": f"cuda = '{cuda[:2]}.{cuda[2:]}'\n" if cuda else "cuda = None\n",
        f"{name}/include/{name}_version.h": f'#define {name.upper()}_VERSION "{version}"\n',
        **{f"{name}/parts/{version}/{index}/part": version for index in range(parts)},
    }
    return wheel(name, version, *requires, files=files)


def sdist(name, version):
    """A project that has no wheel on the index, as one of executorch's requirements has none."""
    filename, data = wheel(name, version)
    files = {
        "PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n".encode(),
        "pyproject.toml": b'build-system={requires=[], build-backend="make", backend-path=["."]}',
        "make.py": b"import shutil\ndef build_wheel(folder, *_, **__):\n"
        + f"    shutil.copy({filename!r}, folder)\n    return {filename!r}\n".encode(),
        filename: data,
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(f"{name}-{version}/{path}")
            entry.size, entry.mtime = len(content), 1_700_000_000
            archive.addfile(entry, io.BytesIO(content))
    return f"{name}-{version}.tar.gz", buffer.getvalue()


def repacked_alone(name):
    """A wheel of a package of the test environment."""
    found = importlib.metadata.distribution(name)
    stem = f"{canonicalize_name(name).replace('-', '_')}-{found.version}"
    files = {
        str(file): file.locate().read_bytes()
        for file in found.files
        if file.parts[0] != ".."
        and ".dist-info" not in file.parts[0]
        and "__pycache__" not in file.parts
    }
    files[f"{stem}.dist-info/METADATA"] = found.read_text("METADATA")
    return _zipped(stem, files, "py3-none-any")


def repacked(*requirements):
    """Wheels of pure-Python packages of the test environment, and of all that they require."""
    wheels, wanted = {}, list(map(Requirement, requirements))
    while wanted:
        each = wanted.pop()
        name = canonicalize_name(each.name)
        if name not in wheels and (not each.marker or each.marker.evaluate({"extra": ""})):
            wheels[name] = repacked_alone(name)
            wanted += map(Requirement, importlib.metadata.requires(name) or ())
    return list(wheels.values())


class Index(ThreadingHTTPServer):
    """/simple is the default index. /whl/... is laid out as PyTorch's, 403s and all."""

    request_queue_size = 128  # the planner asks for dozens of pages at once

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.projects = {}  # a page's path -> file name -> bytes
        self.requests = []
        self.password = None
        self.refusal = lambda path, headers: None  # the status with which a request is turned away
        self.uploaded = None  # file name -> upload time, where /simple gives those
        self.cut = None  # a file whose transfer breaks off
        self.hold = None  # a file whose transfer waits for `released`
        self.holding, self.released = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, index, *files):
        for name, data in files:
            self.projects.setdefault(f"/{index}/{canonicalize_name(name.split('-')[0])}", {})[
                name
            ] = data

    def handle_error(self, request, client_address):
        """Clients are killed in mid-transfer on purpose."""

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()


def _as_html(index, page, files):
    links = (
        quote(f"{page}/{each}") + f"#sha256={hashlib.sha256(data).hexdigest()}"
        for each, data in files.items()
    )
    return "text/html", "".join(f'<a href="{link}">file</a>\n' for link in links)


def _as_json(index, page, files):
    """Only this form of a page has upload times (PEP 700)."""
    listed = [
        {
            "filename": each,
            "url": quote(f"{page}/{each}"),
            "hashes": {},
            "upload-time": index.uploaded.get(each, "2020-01-01T00:00:00Z"),
        }
        for each in files
    ]
    document = {"meta": {"api-version": "1.1"}, "name": page.rpartition("/")[2], "files": listed}
    return "application/vnd.pypi.simple.v1+json", json.dumps(document)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _head(self, status, length=0, kind="text/html"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def _body(self):
        index, path = self.server, unquote(self.path)
        index.requests.append(path)
        page, _, name = path.rpartition("/")
        login = f"Basic {base64.b64encode(f'user:{index.password}'.encode()).decode()}"
        if index.password and path.startswith("/whl") and self.headers["Authorization"] != login:
            return self._head(401)
        if status := index.refusal(path, self.headers):
            return self._head(status)
        files = index.projects.get(page)
        if files is None or (name and name not in files):
            return self._head(403 if path.startswith("/whl") else 404)
        if name:
            self._head(200, len(files[name]), "application/octet-stream")
            return files[name]
        dated = index.uploaded is not None and page.startswith("/simple")
        wants_json = "json" in self.headers.get("Accept", "")
        kind, text = (_as_json if dated and wants_json else _as_html)(index, page, files)
        self._head(200, len(text), kind)
        return text.encode()

    def do_HEAD(self):
        self._body()

    def do_GET(self):
        index, data = self.server, self._body() or b""
        name = unquote(self.path).rpartition("/")[2]
        self.wfile.write(data[: len(data) // 2])
        if index.hold and name.startswith(index.hold):
            index.holding.set()
            index.released.wait(60)
        if not (index.cut and name.startswith(index.cut)):
            self.wfile.write(data[len(data) // 2 :])
