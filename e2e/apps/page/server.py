"""Serves one page and a WebSocket that says "open", and prints all that it is sent."""

import sys
from base64 import b64encode
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def log(text):
    """In one write, which `print` is not: other threads write too."""
    sys.stdout.write(f"{text}\n")


class Page(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        log(f"{self.path} {self.headers}")
        if key := self.headers["Sec-WebSocket-Key"]:
            proof = b64encode(sha1((key + WEBSOCKET_GUID).encode()).digest())
            self.send_response(101)
            self.send_header("Upgrade", "websocket")
            self.send_header("Connection", "Upgrade")
            self.send_header("Sec-WebSocket-Accept", proof.decode())
            self.end_headers()
            self.wfile.write(b"\x81\x04open")
        else:
            self.answer(Path("/next" if self.path == "/next" else "/page.html").read_bytes())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        log(f"{self.path[1:]} {body.decode()}")
        self.answer(b"")

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Set-Cookie", "own=1")
        self.send_header("Set-Cookie", "__Host-hearth-link=x; Path=/; Secure; Partitioned")
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", 8080), Page).serve_forever()
