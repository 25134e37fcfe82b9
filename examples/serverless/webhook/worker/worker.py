"""Does the one job that the `run` hook brings. Its exit ends the microVM."""

import json
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer

jobs: list[str] = []


class Hooks(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.endswith("/run"):
            jobs.append(json.loads(json.loads(body)["runHookPayload"])["command"])
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


# The hook has to answer within its timeout, so the work comes after it.
with HTTPServer(("", 9000), Hooks) as server:
    while not jobs:
        server.handle_request()

raise SystemExit(subprocess.run(jobs[0], shell=True).returncode)
