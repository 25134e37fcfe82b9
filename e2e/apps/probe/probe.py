"""An app that lets tests look around inside a guest.

POST /eval runs Python and returns the value of its last line. Its variables last between calls.
"""

import json
import os
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

hooks = []
hook_headers = {}
# What a hook is to answer in place of 200: a status, or "hang".
faults = {}


def reach(host, port):
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def sh(command):
    return os.popen(command).read().strip()


scope = {
    name: globals()[name] for name in ("os", "socket", "time", "hooks", "faults", "reach", "sh")
}
scope |= {"Path": Path, "hook_headers": hook_headers}


class Probe(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(
            200, {"path": self.path, "headers": {k.lower(): v for k, v in self.headers.items()}}
        )

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if self.path == "/eval":
            *statements, expression = body.strip().split("\n")
            try:
                exec("\n".join(statements), scope)
                return self.answer(200, eval(expression, scope))
            except Exception as error:
                return self.answer(500, repr(error))
        hook = self.path.rsplit("/", 1)[1]
        hook_headers[hook] = {name.lower(): value for name, value in self.headers.items()}
        hooks.append([hook, json.loads(body or "null")])
        if '"refuse"' in body:
            return self.answer(418, None)
        if faults.get(hook) == "hang":
            time.sleep(3600)
        self.answer(faults.get(hook, 200), None)

    def do_PUT(self):
        """Sends each chunk of the request back as it comes."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while True:
            size = self.rfile.readline()
            self.wfile.write(size + self.rfile.read(int(size, 16) + 2))
            if int(size, 16) == 0:
                return


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", 8080), Probe).serve_forever()
