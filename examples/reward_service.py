"""A reward service in OpenRLHF's protocol, which likes pleasant words. Start it, then train:

python3 examples/reward_service.py 8000 &
build/troupe run configs/ppo_tiny.yaml reward=null reward.url=http://127.0.0.1:8000/get_reward
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def score(reply: str) -> float:
    return min(sum(reply.count(word) for word in ("good", "great", "lovely")), 2) / 2


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Keeps connections open.
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # A query is the prompt and the reply. request["labels"] has each row's label.
        pairs = zip(request["query"], request["prompts"], strict=True)
        body = json.dumps({"rewards": [score(query[len(prompt) :]) for query, prompt in pairs]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_request(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(f"http://127.0.0.1:{server.server_port}/get_reward", flush=True)
    server.serve_forever()
