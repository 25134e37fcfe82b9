"""Answers on port 8080 for the user whom the `run` hook named, and serves hooks on port 9000."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PUNCTUATION = "!"
user = "stranger"


class Handler(BaseHTTPRequestHandler):
    def body(self) -> str:
        return self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()

    def answer(self, status: int, members: dict[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(members).encode())


class Api(Handler):
    def do_GET(self) -> None:
        if self.path != "/":
            return self.answer(404, {"error": f"there is no {self.path}"})
        message = f"{os.environ['GREETING']}, {user}{PUNCTUATION}"
        self.answer(200, {"message": message, "table": os.environ["TABLE"]})

    def do_POST(self) -> None:
        self.answer(200, {"echo": self.body(), "type": self.headers.get("Content-Type", "")})


class Hooks(Handler):
    def do_POST(self) -> None:
        global user
        if self.path.endswith("/run"):
            user = json.loads(self.body()).get("runHookPayload", user)
            print(f"launched for {user}")
        self.answer(200, {})


threading.Thread(target=ThreadingHTTPServer(("", 8080), Api).serve_forever, daemon=True).start()
ThreadingHTTPServer(("", 9000), Hooks).serve_forever()
