"""A reward service on loopback with faults on demand, and small runs that use one."""

import json
import socket
import struct
import threading
import time
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TINY_MODEL = ROOT / "configs" / "tiny_model"
PROMPTS = ["the cat", "a dog ran", "this film was", "the bird", "a fish swam", "this song is"]
ROWS = [{"prompt": prompt, "label": i} for i, prompt in enumerate(PROMPTS)]

Request = namedtuple("Request", "body headers port time path")
Raw = namedtuple("Raw", "status text headers", defaults=["", {}])


def settings(reward, **changes):
    """Two steps of a model that takes no time. In `changes`, __ stands for a dot."""
    return {
        "algorithm": "grpo" if "rl__samples_per_prompt" in changes else "reinforce_pp",
        "steps": 2,
        "batch_size": 6,
        "policy": {"model": TINY_MODEL, "init": "random", "lr": 1e-2},
        "generator.max_new_tokens": 6,
        "rl.kl_coef": 0,
        "reward": reward,
    } | {key.replace("__", "."): value for key, value in changes.items()}


def echo_labels(body):
    return {"rewards": body["labels"]}


class RewardServer(ThreadingHTTPServer):
    """`answer` maps a request's body to a JSON value, a Raw, "reset", "stall" or "trickle".
    `faults` maps a request's number, from 0, to one of those in its place."""

    request_queue_size = 64

    def __init__(self, answer=echo_labels, faults=None, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.faults = answer, faults or {}
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/score"
        self.requests = []
        self.in_flight = self.most_in_flight = 0
        self.lock, self.closing = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients that hang up are part of the tests."""

    @property
    def bodies(self):
        return [request.body for request in self.requests]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])).decode("utf-8"))
        with server.lock:
            fault = server.faults.get(len(server.requests))
            server.requests.append(
                Request(body, self.headers, self.client_address[1], time.time(), self.path)
            )
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        reply = fault or server.answer(body)
        with server.lock:
            server.in_flight -= 1
        self.close_connection = isinstance(reply, str)
        if reply == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif reply == "stall":
            server.closing.wait()
        elif reply == "trickle":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
            while not server.closing.wait(0.02):
                self.wfile.write(b" ")
        else:
            self.send(reply if isinstance(reply, Raw) else Raw(200, json.dumps(reply)))

    def send(self, reply):
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.text.encode()), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.text.encode())

    def log_message(self, *_):
        pass
