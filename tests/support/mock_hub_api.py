"""The part of the Hub's API that lists a data set's files and takes uploads.

huggingface_hub and datasets work against it, which the tests that use it show first.
"""

import base64
import hashlib
import json
import re
from collections import defaultdict, deque
from urllib.parse import parse_qs, unquote

from tests.support.mock_hub import LARGE_FILE_SUFFIXES, Answer, Handler, MockHub, Repo, commit_of, etag_of

USER = "me"
TOKEN = "hf_may_write"
PAGE = 3
PART_BYTES = 20_000
NAME = r"([^/]+/[^/]+)"


def as_json(value, status=200, **headers):
    return Answer(status, {"Content-Type": "application/json", **headers}, json.dumps(value).encode())


def entry_of(path, content):
    return {"type": "file", "path": path, "size": len(content), "oid": etag_of("", content)}


class ApiHandler(Handler):
    def do_GET(self):
        if "/resolve/" in self.path:
            return super().do_GET()
        path, _, query = self.path.partition("?")
        self.query = {name: values[0] for name, values in parse_qs(query).items()}
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.hub.call(self, path)
        answer.headers["Content-Length"] = len(answer.body)
        return self.send(answer)

    def do_POST(self):
        self.do_GET()

    def do_PUT(self):
        self.do_GET()


class MockHubApi(MockHub):
    """A data set is served as "datasets/OWNER/NAME"."""

    handler = ApiHandler

    def __init__(self):
        super().__init__()
        self.calls = []  # the names of the methods below
        self.spoilt = defaultdict(deque)  # by those names, answers that come first
        self._parts = defaultdict(dict)
        self._stored = {}

    def files(self, name, branch="main"):
        repo = self._repos[name]
        return repo.commits[repo.refs[branch]]

    def is_private(self, name):
        return self._repos[name].token is not None

    def call(self, request, path):
        for method, pattern, answer in (
            ("GET", rf"/api/(datasets|models)/{NAME}/tree/([^/]+)/?(.*)", self.tree),
            ("GET", rf"/api/(datasets|models)/{NAME}(?:/revision/(.+))?", self.revision),
            ("POST", rf"/api/(datasets|models)/{NAME}/paths-info/(.+)", self.paths_info),
            ("POST", "/api/repos/create", self.create),
            ("POST", "/api/validate-yaml", self.validate),
            ("POST", rf"/api/models/{NAME}/branch/(.+)", self.branch),
            ("POST", rf"/api/models/{NAME}/preupload/.+", self.preupload),
            ("POST", rf"/{NAME}\.git/info/lfs/objects/batch", self.batch),
            ("PUT", r"/put/(\w+)/(\d+)", self.put),
            ("POST", r"/join/(\w+)", self.join),
            ("POST", "/verify", self.verify),
            ("POST", rf"/api/models/{NAME}/commit/(.+)", self.commit),
        ):
            if request.command != method or not (found := re.fullmatch(pattern, path)):
                continue
            self.calls.append(answer.__name__)
            if self.spoilt[answer.__name__]:
                return self.spoilt[answer.__name__].popleft()
            token = request.headers.get("Authorization")
            if method == "PUT" and token:
                return as_json({"error": "a signed address takes no token"}, 400)
            if answer in (self.create, self.branch, self.batch, self.commit) and token != f"Bearer {TOKEN}":
                return as_json({"error": "this token may not write"}, 403)
            return answer(request, *(unquote(group or "") for group in found.groups()))
        return self._error(404, "EntryNotFound")

    def _open(self, request, kind, name, revision):
        """The commit and its files, or a refusal."""
        repo = self._repos.get(name if kind == "models" else f"datasets/{name}")
        if repo is None or (repo.token and request.headers.get("Authorization") != f"Bearer {repo.token}"):
            return self._error(401, "GatedRepo" if repo and repo.gated else "RepoNotFound"), None
        commit = repo.refs.get(revision or "main", revision)
        if commit not in repo.commits:
            return self._error(404, "RevisionNotFound"), None
        return commit, repo.commits[commit]

    def revision(self, request, kind, name, revision):
        commit, files = self._open(request, kind, name, revision)
        if files is None:
            return commit
        return as_json({"id": name, "sha": commit, "siblings": [{"rfilename": path} for path in files]})

    def tree(self, request, kind, name, revision, folder):
        refusal, files = self._open(request, kind, name, revision)
        if files is None:
            return refusal
        entries = {}
        for path, content in files.items():
            names = path.split("/")
            for parent in ("/".join(names[:depth]) for depth in range(1, len(names))):
                entries[parent] = {"type": "directory", "path": parent, "oid": "0" * 40}
            entries[path] = entry_of(path, content)
        if folder and entries.get(folder, {}).get("type") != "directory":
            return self._error(404, "EntryNotFound")
        recursive = request.query.get("recursive", "").lower() == "true"
        inside = re.escape(folder + "/" if folder else "") + (".+" if recursive else "[^/]+")
        listed = [entry for path, entry in entries.items() if re.fullmatch(inside, path)]
        first = int(request.query.get("cursor", 0))
        answer = as_json(listed[first : first + PAGE])
        if first + PAGE < len(listed):
            page = f"{request.path.partition('?')[0]}?recursive={recursive}&cursor={first + PAGE}"
            answer.headers["Link"] = f'<{self.url}{page}>; rel="next"'
        return answer

    def paths_info(self, request, kind, name, revision):
        refusal, files = self._open(request, kind, name, revision)
        if files is None:
            return refusal
        asked = parse_qs(request.body.decode()).get("paths", [])
        return as_json([entry_of(path, files[path]) for path in asked if path in files])

    def create(self, request):
        asked = json.loads(request.body)
        name = f"{asked.get('organization') or USER}/{asked['name']}"
        is_new = name not in self._repos
        if is_new:
            token = TOKEN if asked.get("visibility") == "private" else None
            self._repos[name] = Repo(token, False, {"main": commit_of({})}, {commit_of({}): {}})
        return as_json({"url": f"{self.url}/{name}"}, 200 if is_new else 409)

    def validate(self, request):
        import yaml

        content = json.loads(request.body)["content"]
        is_valid = not content.startswith("---") or isinstance(yaml.safe_load(content.split("---")[1]), dict)
        return as_json({"errors": []}, 200 if is_valid else 400)

    def branch(self, _, name, branch):
        refs = self._repos[name].refs
        is_new = branch not in refs
        refs.setdefault(branch, refs["main"])
        return as_json({}, 200 if is_new else 409)

    def preupload(self, request, _):
        def advice(file):
            assert len(base64.b64decode(file["sample"])) == min(file["size"], 512)
            mode = "lfs" if file["path"].endswith(LARGE_FILE_SUFFIXES) else "regular"
            return {"path": file["path"], "uploadMode": mode, "shouldIgnore": False}

        return as_json({"files": list(map(advice, json.loads(request.body)["files"]))})

    def batch(self, request, _):
        objects = json.loads(request.body)["objects"]
        for wanted in (wanted for wanted in objects if wanted["oid"] not in self._stored):
            address = f"{self._storage_url}/put/{wanted['oid']}"
            upload = {"href": f"{address}/0"}
            if (parts := -(-wanted["size"] // PART_BYTES)) > 1:
                header = {str(part): f"{address}/{part}" for part in range(1, parts + 1)}
                header["chunk_size"] = str(PART_BYTES)
                upload = {"href": f"{self.url}/join/{wanted['oid']}", "header": header}
            wanted["actions"] = {"upload": upload, "verify": {"href": f"{self.url}/verify"}}
        return as_json({"transfer": "basic", "objects": objects})

    def put(self, request, oid, part):
        etag = hashlib.md5(request.body).hexdigest()
        self._parts[oid][int(part), etag] = request.body
        if part == "0":
            self._stored[oid] = request.body
        return Answer(200, {"ETag": etag})

    def join(self, request, oid):
        parts = json.loads(request.body)["parts"]
        self._stored[oid] = b"".join(self._parts[oid][part["partNumber"], part["etag"]] for part in parts)
        return as_json({})

    def verify(self, request):
        oid = json.loads(request.body)["oid"]
        return as_json({}, 200 if hashlib.sha256(self._stored[oid]).hexdigest() == oid else 422)

    def commit(self, request, name, branch):
        files = dict(self.files(name, branch))
        for line in map(json.loads, request.body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "lfsFile":
                files[line["value"]["path"]] = self._stored[line["value"]["oid"]]
        repo, commit = self._repos[name], commit_of(files)
        repo.commits[commit], repo.refs[branch] = files, commit
        return as_json({"commitUrl": f"{self.url}/{name}/commit/{commit}", "commitOid": commit})
