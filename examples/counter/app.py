"""Counts requests, in memory and in a file, and follows its own life through the hooks.

All that is made before the `ready` hook answers is in the snapshot, and so is the same in every
microVM. What must differ is made in the `run` hook.
"""

import json
import secrets
import threading
from dataclasses import asdict, dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOOKS = "/aws/lambda-microvms/runtime/v1/"
VISITS = Path("visits.log")
GREETING = "hello"


@dataclass
class State:
    owner: str = ""
    session: str = ""
    count: int = 0
    wakes: int = 0


state = State()
lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    def answer(self, status: int, body: object) -> None:
        text = f"{json.dumps(body)}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)


class App(Handler):
    def do_GET(self) -> None:
        with lock, VISITS.open("a+") as visits:
            state.count += 1
            visits.write(f"{self.path}\n")
            visits.seek(0)
            body = {"greeting": GREETING, **asdict(state), "lines": len(visits.readlines())}
        self.answer(200, body)


class Hooks(Handler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        match self.path.removeprefix(HOOKS):
            case "run":
                state.owner = json.loads(body).get("runHookPayload", "")
                state.session = secrets.token_hex(4)
            case "resume":
                # Connections to the outside are gone by now. This is the place to remake them.
                state.wakes += 1
            case "ready" | "suspend" | "terminate":
                pass
            case _:
                return self.answer(404, {})
        self.answer(200, {})


# The app's port is open before the hooks' port, so `ready` answers only when both are.
app = ThreadingHTTPServer(("", 8080), App)
threading.Thread(target=app.serve_forever, daemon=True).start()
ThreadingHTTPServer(("", 9000), Hooks).serve_forever()
