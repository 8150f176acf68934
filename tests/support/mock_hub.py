"""A Hugging Face Hub on loopback, with its storage network at a second address.

with MockHub() as hub:
    hub.serve("owner/model", folder)
    subprocess.run(command, env=hub.environment(tmp_path / "hf"))
    assert hub.count("model.safetensors", "GET") == 1
"""

import hashlib
import os
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

from tests.support.program import MPI_ENVIRONMENT, command_line, launcher_of, run_to_end

# As on the real Hub, these live in storage and have their SHA-256 for an etag.
LARGE_FILE_SUFFIXES = (".safetensors", ".bin", ".gguf")
FOREIGN_VARIABLES = ("HF_", "HUGGING", "TRANSFORMERS_", "XDG_CACHE", "SSL_CERT", "CURL_CA", "REQUESTS_CA")


@dataclass
class Request:
    method: str
    file: str
    server: str  # "hub" or "storage"
    headers: dict  # by lower-case name
    redirected: bool  # whether the Hub sent the client here


@dataclass
class Fault:
    """How one answer departs from the right one."""

    status: int | None = None  # answers with this, and no body
    headers: dict = field(default_factory=dict)  # None removes a header
    body: bytes | None = None  # stands in for the file
    ignore_range: bool = False
    cut_after: int | None = None  # bytes of the body that are sent at once
    resume_on: threading.Event | None = None  # the rest follows when this is set; else the line drops


@dataclass
class Repo:
    token: str | None
    gated: bool
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)


@dataclass
class Answer:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


def etag_of(file, content):
    if file.endswith(LARGE_FILE_SUFFIXES):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def commit_of(files):
    return hashlib.sha1(repr([(file, etag_of(file, files[file])) for file in files]).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        name, _, rest = path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        headers = {key.lower(): value for key, value in self.headers.items()}
        request = Request(self.command, unquote(file), self.server.role, headers, query == "redirected")
        answer, fault = self.server.hub.respond(request, name, unquote(revision))
        try:
            self.send(answer, fault)
        except ConnectionError:
            self.close_connection = True  # some tests kill the client

    def do_HEAD(self):
        self.do_GET()

    def send(self, answer, fault=None):
        fault = fault or Fault()
        if self.command == "HEAD" and fault.resume_on:
            fault.resume_on.wait(60)
        self.send_response(answer.status)
        for name, value in answer.headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body[: fault.cut_after])
            if fault.resume_on and fault.resume_on.wait(60):
                self.wfile.write(answer.body[fault.cut_after :])

    def log_message(self, *arguments):
        pass


class MockHub:
    """With `mirror`, it redirects nowhere and its errors are bare status codes. `tls` is an SSLContext."""

    handler = Handler

    def __init__(self, mirror=False, tls=None):
        self.mirror = mirror
        self.requests = []
        self._repos = {}
        self._aliases = {}
        self._faults = defaultdict(deque)
        self._servers = []
        self.url = self._start("hub", "127.0.0.1", tls)
        self._storage_url = self._start("storage", "127.0.0.2", tls)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()

    def serve(self, name, folder, revision="main", token=None, gated=False):
        """Commits the folder's files to a branch, and returns the commit. `token` makes it private."""
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commit = commit_of(files)
        repo = self._repos.setdefault(name, Repo(token, gated))
        repo.commits[commit] = files
        repo.refs[revision] = commit
        return commit

    def alias(self, old_name, name):
        """Redirects a renamed repository."""
        self._aliases[old_name] = name

    def inject(self, method, file, *faults):
        """Spoils the next answers about the file: HEADs at the Hub, GETs where the bytes are."""
        self._faults[method, file].extend(faults)

    def count(self, file=None, method=None):
        """Requests so far. A chain of redirects counts once."""
        return sum(
            file in (None, request.file) and method in (None, request.method) and not request.redirected
            for request in self.requests
        )

    def environment(self, home, **variables):
        """This process's environment, made to know no other Hub, cache, token or proxy. None unsets."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(FOREIGN_VARIABLES) and not name.lower().endswith("_proxy")
        }
        ours = {"HF_ENDPOINT": self.url, "HF_HOME": home, "HF_HUB_DISABLE_TELEMETRY": 1} | variables
        return {name: str(value) for name, value in (kept | ours).items() if value is not None}

    def run(self, folder, command, variables=None, ranks=None, **options):
        """Runs ringtune in the folder, which also holds its cache."""
        return run_to_end(
            launcher_of(ranks) + command_line(command, **options),
            self.environment(folder / "hf", **MPI_ENVIRONMENT, **(variables or {})),
            cwd=folder,
        )

    def _start(self, role, address, tls):
        server = ThreadingHTTPServer((address, 0), self.handler)
        server.hub, server.role = self, role
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        self._servers.append(server)
        return f"{'https' if tls else 'http'}://{address}:{server.server_port}"

    def _error(self, status, code, commit=None):
        if self.mirror:
            return Answer(403 if status == 401 else status)
        return Answer(status, {"X-Error-Code": code, "X-Repo-Commit": commit})

    def _right_answer(self, request, name, revision):
        path = f"resolve/{quote(revision, safe='')}/{quote(request.file)}"
        if name in self._aliases:
            return Answer(307, {"Location": f"/{self._aliases[name]}/{path}"})
        repo = self._repos.get(name)
        if repo is None:
            return self._error(401, "RepoNotFound")
        admitted = (
            request.server == "storage" or request.headers.get("authorization") == f"Bearer {repo.token}"
        )
        if repo.token and not admitted:
            return self._error(401, "GatedRepo" if repo.gated else "RepoNotFound")
        commit = repo.refs.get(revision, revision)
        if commit not in repo.commits:
            return self._error(404, "RevisionNotFound")
        content = repo.commits[commit].get(request.file)
        if content is None:
            return self._error(404, "EntryNotFound", commit)

        etag = f'"{etag_of(request.file, content)}"'
        if request.server == "storage":
            return Answer(200, {"ETag": '"the-storage-network-has-its-own"'}, content)
        if self.mirror or request.redirected:
            return Answer(200, {"X-Repo-Commit": commit, "ETag": f"W/{etag}"}, content)
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": etag, "Location": f"/{name}/{path}?redirected"}
        if request.file.endswith(LARGE_FILE_SUFFIXES):
            headers |= {"X-Linked-Size": len(content), "Location": self._storage_url + headers["Location"]}
        return Answer(307, headers, b"Moved")

    def respond(self, request, name, revision):
        self.requests.append(request)
        answer = self._right_answer(request, name, revision)
        faults = self._faults[request.method, request.file]
        fault = faults.popleft() if faults and (request.method == "HEAD" or answer.status == 200) else Fault()
        if fault.status:
            answer = Answer(fault.status)
        if fault.body is not None:
            answer.body = fault.body
        if answer.status == 200 and "range" in request.headers and not fault.ignore_range:
            answer = part_of(answer, *request.headers["range"].removeprefix("bytes=").split("-"))
        answer.headers = {"Content-Length": len(answer.body)} | answer.headers | fault.headers
        return answer, fault


def part_of(answer, first, last):
    size = len(answer.body)
    first, last = int(first), min(int(last or size), size - 1)
    if first >= size:
        return Answer(416)
    headers = answer.headers | {"Content-Range": f"bytes {first}-{last}/{size}"}
    return Answer(206, headers, answer.body[first : last + 1])
