"""An in-memory stand-in for the Hugging Face Hub on 127.0.0.1, with the routes that the real clients use."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

TOKEN, READ_ONLY_TOKEN = "hf_writer", "hf_reader"
# The files of a corpus that a push need not send byte for byte.
REWRITTEN = {"README.md", "summary.json", "report.html", "recipe.yaml", "sides.arrow", "rejects.jsonl", "exclude.txt"}

# Goes before a client's code, to keep it on the stand-in.
PRELUDE = """
import sys, time
def only_loopback(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else "127.0.0.1"
    assert host == "127.0.0.1", f"tried to reach {host}"
sys.addaudithook(only_loopback)
time.sleep = lambda seconds: None  # retries need not wait here
import datasets, hfspeech
datasets.config.USE_PARQUET_EXPORT = False
"""


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # by (kind, name): files and privacy
        self.blobs = {}
        self.uploaded = []  # each large file's hash, and each small one's path
        self.received = []  # the content of every file that was ever sent, and of every card that was validated
        # (pattern, status[, answer[, headers]]): each spoils the next request that it matches. In place of a status,
        # "drop" loses the request, "lose" its answer, and a function is called before it is served.
        self.faults = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def files(self, kind, name):
        return self.repos[kind, name]["files"]

    def download(self, name, folder):
        """A copy of a dataset repo, as `hf download --local-dir` gives it."""
        for path, data in self.files("dataset", name).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
        return folder


def revision(files):
    return hashlib.sha1(repr(sorted((path, git_hash(data)) for path, data in files.items())).encode()).hexdigest()


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_large(path):
    return path.endswith((".parquet", ".arrow", ".png", ".model"))


def content_id(path, data):
    return hashlib.sha256(data).hexdigest() if is_large(path) else git_hash(data)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    is_mute = False

    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        if self.is_mute:
            return
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "Content_Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def handle_request(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault := next((fault for fault in hub.faults if re.search(fault[0], path)), None):
            hub.faults.remove(fault)
            self.close_connection = self.is_mute = fault[1] in ("drop", "lose")
            if callable(fault[1]):
                fault[1]()
            elif fault[1] != "lose":
                answer = fault[2] if len(fault) > 2 else {"error": "injected"}
                kind = "text/html" if isinstance(answer, bytes) else "application/json"
                return self.reply(answer, fault[1], Content_Type=kind, **(fault[3:] or [{"Retry_After": 0}])[0])
        if path.startswith("/blobs/"):
            hub.blobs[path[7:]] = body
            hub.received.append(body)
            hub.uploaded.append(path[7:])
            return self.reply({})
        if path == "/api/validate-yaml":
            hub.received.append(json.loads(body)["content"].encode())
            yaml.safe_load("".join(json.loads(body)["content"].split("---\n")[1:2]))
            return self.reply({})
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.command == "POST" and "paths-info" not in path and token != TOKEN:
            return self.reply({"error": "no right to write"}, 403 if token == READ_ONLY_TOKEN else 401)
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        match = re.fullmatch(
            r"(?:/api)?(?:/(dataset|model)s)?/([^/]+/[^/]+?)(?:\.git)?(?:/([^/]+)(?:/[^/]+/?(.*))?)?", path
        )
        repo = match and hub.repos.get((match[1] or "model", match[2]))
        if not repo or (repo["private"] and not token):
            return self.reply({"error": "no such repo"}, 404, X_Error_Code="RepoNotFound")
        action = getattr(self, (match[3] or "revision").replace("-", "_"), None)
        return action(repo, match[4] or "", body) if action else self.reply({"error": "no such route"}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def create(self, request):
        kind, name = request.get("type") or "model", f"{request.get('organization') or 'me'}/{request['name']}"
        status = 409 if (kind, name) in self.server.repos else 200
        private = bool(request.get("private") or request.get("visibility") == "private")
        self.server.repos.setdefault((kind, name), {"id": name, "files": {}, "private": private})
        self.reply({"url": f"{self.server.url}/{'datasets/' * (kind == 'dataset')}{name}"}, status)

    def revision(self, repo, _, __):
        siblings = [{"rfilename": path} for path in repo["files"]]
        self.reply({"id": repo["id"], "sha": revision(repo["files"]), "private": repo["private"], "siblings": siblings})

    def tree(self, repo, folder, _):
        prefix, entries = f"{folder}/" if folder else "", {}
        recursive = "recursive=true" in self.path.lower()
        for path, data in repo["files"].items():
            parts = path.removeprefix(prefix).split("/") if path.startswith(prefix) else []
            for depth in range(1, len(parts) + 1 if recursive else min(len(parts), 1) + 1):
                name = prefix + "/".join(parts[:depth])
                entries[name] = {
                    "type": "file" if name == path else "directory",
                    "path": name,
                    "size": len(data),
                    "oid": git_hash(data),
                }
                if name == path and is_large(path):
                    entries[name]["lfs"] = {"oid": content_id(path, data), "size": len(data), "pointerSize": 130}
        if folder and not entries:
            return self.reply({"error": "no such folder"}, 404, X_Error_Code="EntryNotFound")
        return self.reply(list(entries.values()))

    def paths_info(self, repo, _, body):
        named = [(path, data) for path, data in repo["files"].items() if path in unquote(body.decode())]
        self.reply([{"type": "file", "path": path, "size": len(data), "oid": git_hash(data)} for path, data in named])

    def resolve(self, repo, path, _):
        commit = revision(repo["files"])
        if path not in repo["files"]:
            return self.reply({"error": "no such file"}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        data = repo["files"][path]
        headers = {"ETag": f'"{content_id(path, data)}"', "X_Repo_Commit": commit}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first, last = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
            return self.reply(data[first : last + 1], 206, Content_Range=f"bytes {first}-{last}/{len(data)}", **headers)
        return self.reply(data, **headers)

    def preupload(self, repo, _, body):
        def describe(path):
            known = {"oid": content_id(path, repo["files"][path])} if path in repo["files"] else {}
            return {"path": path, "uploadMode": "lfs" if is_large(path) else "regular", "shouldIgnore": False, **known}

        self.reply({"files": [describe(file["path"]) for file in json.loads(body)["files"]]})

    def info(self, _, __, body):
        def actions(oid):
            return (
                {} if oid in self.server.blobs else {"actions": {"upload": {"href": f"{self.server.url}/blobs/{oid}"}}}
            )

        self.reply({"objects": [blob | actions(blob["oid"]) for blob in json.loads(body)["objects"]]})

    def commit(self, repo, _, body):
        for operation in map(json.loads, body.splitlines()):
            kind, value = operation["key"], operation["value"]
            if kind == "header" and value.get("parentCommit") not in (None, revision(repo["files"])):
                return self.reply({"error": "A commit has happened since. Please refresh and try again."}, 412)
            if kind == "file":
                repo["files"][value["path"]] = base64.b64decode(value["content"])
                self.server.uploaded.append(value["path"])
                self.server.received.append(repo["files"][value["path"]])
            elif kind == "lfsFile":
                repo["files"][value["path"]] = self.server.blobs[value["oid"]]
            elif kind == "deletedFile":
                del repo["files"][value["path"]]
        commit = revision(repo["files"])
        return self.reply({"commitOid": commit, "commitUrl": f"{self.server.url}/{repo['id']}/commit/{commit}"})


def client_environment(hub, home, token=TOKEN):
    """For a new process whose Hugging Face clients are to talk to `hub`."""
    return {
        "HF_ENDPOINT": hub.url,
        "HF_TOKEN": token,
        "HF_HOME": str(home),
        "HF_DATASETS_CACHE": str(home / "datasets"),
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_OFFLINE": "0",
    }
