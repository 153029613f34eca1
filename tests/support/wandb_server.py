"""A strict W&B on loopback, with a storage host and faults on demand."""

import base64
import contextlib
import gzip
import hashlib
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import graphql

SCHEMA = graphql.build_schema(Path(__file__).with_name("wandb_schema.graphql").read_text())
KEY = "0123456789abcdef" * 3
DEFAULT_ENTITY = "default team"
HISTORY, SYSTEM, CONSOLE = "wandb-history.jsonl", "wandb-events.jsonl", "output.log"
SUMMARY = "wandb-summary.json"
CONSOLE_LINE = re.compile(r"(ERROR )?\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6} ([^\n]*)\n?")


class StoredRun:
    def __init__(self):
        self.fields, self.files, self.announced = {}, {}, set()
        self.lines = defaultdict(list)
        self.exit_code, self.stopped = None, False

    def rows(self, name=HISTORY):
        return [json.loads(line) for line in self.lines[name]]

    @property
    def config(self):
        return {key: item["value"] for key, item in json.loads(self.fields["config"]).items()}

    @property
    def summary(self):
        return self.rows(SUMMARY)[0]

    @property
    def console(self):
        return [CONSOLE_LINE.fullmatch(line)[2] for line in self.lines[CONSOLE]]

    def table(self, name):
        value = self.summary[name]
        content = self.files[value["path"]]
        table = json.loads(content.decode())
        assert value["_type"] == "table-file" and value["path"] in self.announced
        assert (value["sha256"], value["size"]) == (
            hashlib.sha256(content).hexdigest(),
            len(content),
        )
        assert (value["nrows"], value["ncols"]) == (len(table["data"]), len(table["columns"]))
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]

    def add_lines(self, name, offset, content):
        lines = self.lines[name]
        assert name in (HISTORY, SYSTEM, CONSOLE, SUMMARY), name
        assert 0 <= offset <= len(lines), f"a gap in {name}"
        lines[offset : offset + len(content)] = content
        if name == CONSOLE:
            assert all(CONSOLE_LINE.fullmatch(line) for line in content), content
        elif name == SUMMARY:
            assert offset == 0 and len(lines) == 1 and isinstance(self.summary, dict)
        else:
            rows = [json.loads(line) for line in lines[max(offset - 1, 0) :]]
            assert all({"_runtime", "_timestamp"} <= set(row) for row in rows), rows
            steps = [row["_step"] for row in rows] if name == HISTORY else []
            assert steps == sorted(set(steps)), f"_step must rise: {steps}"

    def stream(self, request):
        assert set(request) <= {"files", "uploaded", "complete", "exitcode", "preempting"}, request
        for name, part in request.get("files", {}).items():
            self.add_lines(name, **part)
        self.announced.update(request.get("uploaded", []))
        assert self.announced <= set(self.files), "a file was announced before it was put"
        if request.get("complete"):
            self.exit_code = request["exitcode"]
        return {"exitcode": None, "limits": {}, "stopped": self.stopped}


class Wandb:
    """`fault(kind)` says what goes wrong with a "graphql", "stream" or "put" request: None, an HTTP
    status, "reset", "stall", "html", or "lost reply" or "empty" after it took effect. What the real
    service would refuse goes to `violations`. A 308 redirects to the same address, and any other
    3xx to the storage host."""

    def __init__(self):
        self.runs, self.uploads = {}, []
        self.bodies, self.violations = [], []
        self.fault = lambda kind: None
        self.lock, self.closing = threading.Lock(), threading.Event()
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)
        self.env = {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": KEY}
        for server in self.servers:
            server.wandb = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    @property
    def run(self):
        (only,) = self.runs.values()
        return only

    def query(self, request):
        me = {"id": "1", "entity": DEFAULT_ENTITY, "username": "me", "teams": {"edges": []}}
        root = {
            "viewer": {**me, "flags": "{}"},
            "serverInfo": {"features": []},
            "model": self._project,
            "project": self._project,
            "upsertBucket": self._upsert,
            "createRunFiles": self._create_files,
        }
        result = graphql.graphql_sync(
            SCHEMA, request["query"], root, variable_values=request.get("variables")
        )
        assert not result.errors, result.errors
        return {"data": result.data}

    def _project(self, _info, name, entityName=None):
        entity, project = entityName or DEFAULT_ENTITY, name

        def find(_info, name, missingOk=False):
            return (
                self._view((entity, project, name))
                if (entity, project, name) in self.runs
                else None
            )

        owner = {"id": "1", "name": entity}
        return {"id": "1", "name": project, "entity": owner, "bucket": find, "run": find}

    def _view(self, path):
        run = self.runs[path]
        return {
            **run.fields,
            "id": "/".join(path),
            "project": self._project(None, path[1], path[0]),
            "stopped": run.stopped,
            "summaryMetrics": "".join(run.lines[SUMMARY]) or "{}",
            "wandbConfig": json.dumps(run.config.get("_wandb", {})),
            "historyLineCount": len(run.lines[HISTORY]),
            "eventsLineCount": len(run.lines[SYSTEM]),
            "logLineCount": len(run.lines[CONSOLE]),
            "historyTail": json.dumps(run.lines[HISTORY][-1:]),
            "eventsTail": json.dumps(run.lines[SYSTEM][-1:]),
        }

    def _upsert(self, _info, input):
        path = (input.get("entityName") or DEFAULT_ENTITY, input["modelName"], input["name"])
        assert input.get("id") in (None, "/".join(path))
        assert all(set(item) == {"value"} for item in json.loads(input["config"]).values())
        inserted = path not in self.runs
        run = self.runs.setdefault(path, StoredRun())
        run.fields.update({key: value for key, value in input.items() if value is not None})
        return {"bucket": self._view(path), "inserted": inserted}

    def _create_files(self, _info, input):
        run, files = self.runs[input["entityName"], input["projectName"], input["runName"]], []
        for name in input["files"]:
            files.append(
                {"name": name, "uploadUrl": f"{self.storage_url}/{len(self.uploads)}?signed"}
            )
            self.uploads.append((run, name))
        return {"runID": "1", "uploadHeaders": ["X-Upload:yes"], "files": files}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A client may give up.
            super().handle()

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        """The real client has this server as its proxy, so that it can reach nothing else."""
        self.server.wandb.violations.append(f"{self.command} {self.path}")
        self.answer(403, b"{}")

    do_GET = do_CONNECT

    def do_POST(self):
        wandb = self.server.wandb
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        kind = (
            "put" if self.command == "PUT" else "graphql" if self.path == "/graphql" else "stream"
        )
        with wandb.lock:
            wandb.bodies.append(body)
            fault = wandb.fault(kind)
            try:
                status, reply = (
                    self.serve(kind, body)
                    if fault in (None, "lost reply", "empty")
                    else (fault, {})
                )
            except Exception as problem:
                wandb.violations.append(f"{self.path}: {problem!r} in {body[:400]}")
                status, reply = 400, {}
        if fault == "stall":
            wandb.closing.wait()
        if fault in ("reset", "stall", "lost reply"):
            self.close_connection = True
        elif fault == "empty":
            self.answer(200, b"")
        elif fault == "html":
            self.answer(200, b"<html>Sign in to this network</html>")
        else:
            self.answer(status, json.dumps(reply).encode())

    do_PUT = do_POST

    def serve(self, kind, body):
        wandb, credentials = self.server.wandb, self.headers["Authorization"]
        if kind == "put":
            assert self.server is wandb.servers[1] and self.headers["X-Upload"] == "yes"
            assert credentials is None, "the key went to the storage host"
            run, name = wandb.uploads[int(re.fullmatch(r"/(\d+)\?signed", self.path)[1])]
            run.files[name] = body
            return 200, {}
        assert self.server is wandb.servers[0], "a request for W&B went to the storage host"
        given = base64.b64decode((credentials or "").removeprefix("Basic ")).decode()
        if given != f"api:{KEY}":
            return 401, {"errors": [{"message": f"nobody has {given}"}]}
        assert self.headers["Content-Type"] == "application/json" and len(body) <= 10 << 20
        request = json.loads(body.decode(), parse_constant=int)  # Refuses a bare NaN.
        if kind == "graphql":
            return 200, wandb.query(request)
        path = re.fullmatch(r"/files/([^/]+)/([^/]+)/([^/]+)/file_stream", self.path).groups()
        return 200, wandb.runs[tuple(map(unquote, path))].stream(request)

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "0")
        if status // 100 == 3:
            wandb = self.server.wandb
            self.send_header(
                "Location", (wandb.url if status == 308 else wandb.storage_url) + self.path
            )
        self.end_headers()
        self.wfile.write(body)
