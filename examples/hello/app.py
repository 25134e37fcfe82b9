"""The least that an app needs: it listens on port 8080, and knows nothing of Hearth."""

import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hello(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"Hello from {socket.gethostname()}\n".encode())


ThreadingHTTPServer(("", 8080), Hello).serve_forever()
