"""A Hugging Face Hub on loopback: one repository, a storage host, and faults on demand."""

import hashlib
import json
import os
import re
import threading
from collections import defaultdict, namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/tiny"
PAGE_SIZE = 4

Request = namedtuple("Request", "host method file headers")


def is_large(file):
    """Such files live on the storage host, as Git LFS files do."""
    return file.endswith((".safetensors", ".gz"))


def etag_of(file, content):
    if is_large(file):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def tree_of(files):
    folders = sorted({os.path.dirname(file) for file in files} - {""})
    entries = [{"type": "directory", "path": name, "oid": "0" * 40, "size": 0} for name in folders]
    for file, content in files.items():
        entry = {"type": "file", "path": file, "oid": etag_of("", content), "size": len(content)}
        if is_large(file):
            entry["lfs"] = {"oid": etag_of(file, content), "size": len(content), "pointerSize": 130}
        entries.append(entry)
    return entries


class Hub:
    """`faults[method, file]` lists what goes wrong with the next requests for that file: an HTTP
    status, "cut", "stall", "corrupt", "no range", or an Event that the body waits for. The API's
    files are "api/revision" and "api/tree", and take only a status. A HEAD also takes a pair of a
    status and headers."""

    def __init__(self, kind="models"):
        self.kind = kind
        self.commits, self.refs = {}, {}
        self.requests = []
        self.faults = defaultdict(list)
        self.forged_headers = {}
        self.token = None  # When set, the repository is gated.
        self.refusal = None  # A status and headers for every request.
        self.moved_to = None  # Another Hub's address, to which all is redirected.
        self.is_mirror = False  # A mirror's 404 carries no headers.
        self.closing = threading.Event()
        self.servers = [self.start("hub"), self.start("storage")]
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)

    def start(self, role):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def use(self, monkeypatch, home):
        """Points the environment at this Hub alone."""
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGINGFACE_"))]:
            monkeypatch.delenv(name)
        for name, value in {"HF_ENDPOINT": self.url, "HF_HOME": home, "no_proxy": "*"}.items():
            monkeypatch.setenv(name, str(value))

    def close(self):
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, files, branch="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[branch] = commit
        return commit

    def downloads(self, file=None):
        """The requests that asked for content, as opposed to a redirect."""
        return [
            r
            for r in self.requests
            if r.method == "GET"
            and file in (None, r.file)
            and r.host == host_of(r.file)
            and not r.file.startswith("api/")
        ]


def host_of(file):
    return "storage" if is_large(file) else "hub"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    @property
    def agent(self):
        return self.headers["User-Agent"] or ""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        path = urlsplit(self.path).path
        if api := re.fullmatch(f"/api/{hub.kind}/(.+)/(revision|tree)/([^/]+)", path):
            repo, revision, file = api[1], api[3], f"api/{api[2]}"
        else:
            prefix = "datasets/" if hub.kind == "datasets" else ""
            repo, revision, file = re.fullmatch(
                f"/{prefix}(.+)/resolve/([^/]+)/(.+)", path
            ).groups()
            file = unquote(file)
        hub.requests.append(Request(self.server.role, self.command, file, self.headers))
        commit = hub.refs.get(unquote(revision), revision)
        assert self.headers["Accept-Encoding"] == "identity" or "troupe" not in self.agent
        if hub.refusal:
            return self.reply(*hub.refusal)
        if hub.moved_to:
            return self.reply(308, {"Location": hub.moved_to + self.path})
        if repo == "old-name":
            return self.reply(307, {"Location": self.path.replace(repo, REPO)})
        if repo != REPO:
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        is_admitted = self.headers["Authorization"] == f"Bearer {hub.token}"
        if hub.token and self.server.role == "hub" and not is_admitted:
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if commit not in hub.commits:
            return self.reply_absent({"X-Error-Code": "RevisionNotFound"})
        if api:
            return self.reply_from_api(commit, file)
        if file not in hub.commits[commit]:
            return self.reply_absent({"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self.reply_with_file(commit, file)

    def reply_from_api(self, commit, aspect):
        hub = self.server.hub
        files, headers = hub.commits[commit], {}
        if faults := hub.faults["GET", aspect]:
            return self.reply(faults.pop(0), {"Retry-After": 0}, b"Not now")
        body = {"id": REPO, "sha": commit, "siblings": [{"rfilename": file} for file in files]}
        if aspect == "api/tree":
            address = urlsplit(self.path)
            start = int(parse_qs(address.query).get("cursor", [0])[0])
            entries = tree_of(files)
            body = entries[start : start + PAGE_SIZE]
            if start + PAGE_SIZE < len(entries):
                query = f"recursive=true&cursor={start + PAGE_SIZE}"
                headers["Link"] = f'<{hub.url}{address.path}?{query}>; rel="next"'
        return self.reply(200, headers, json.dumps(body).encode())

    def reply_absent(self, headers):
        self.reply(404, {} if self.server.hub.is_mirror else headers)

    def reply_with_file(self, commit, file):
        hub = self.server.hub
        content = hub.commits[commit][file]
        etag = f'"{etag_of(file, content)}"'
        if self.server.role != host_of(file):
            linked = {"X-Repo-Commit": commit, "X-Linked-Etag": etag, "X-Linked-Size": len(content)}
            return self.reply(302, {"Location": hub.storage_url + self.path, **linked}, b"Found")
        faults = hub.faults[self.command, file]
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self.reply(fault, {"Retry-After": 0}, b"Not now")
        if isinstance(fault, tuple):
            return self.reply(*fault)
        if fault == "corrupt":
            content = content[::-1]
        headers = {"X-Repo-Commit": commit, "ETag": f"W/{etag}", **hub.forged_headers}
        if self.headers["Range"] and fault != "no range":
            start = int(re.fullmatch(r"bytes=(\d+)-", self.headers["Range"])[1])
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            return self.reply(206, headers, content[start:], fault)
        return self.reply(200, headers, content, fault)

    def reply(self, status, headers, body=b"", fault=None):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if isinstance(fault, threading.Event):
            fault.wait(60)
        self.close_connection = fault in ("cut", "stall")
        self.wfile.write(body[: len(body) // 2] if self.close_connection else body)
        if fault == "stall":
            self.server.hub.closing.wait(60)
