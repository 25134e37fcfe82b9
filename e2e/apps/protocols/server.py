"""Real gRPC, WebSocket and HTTP servers, each on its own loopback port."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from websockets.sync.server import serve

event_was_seen = threading.Event()


class Web(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        if self.path == "/events":
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(b"data: first\n\n")
            event_was_seen.wait()
            self.wfile.write(b"data: second\n\n")
            return
        event_was_seen.set()
        self.send_response(302)
        self.send_header("Location", "http://localhost/elsewhere")
        self.send_header("Set-Cookie", "a=1")
        self.send_header("Set-Cookie", "b=2")
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(gzip.compress(b"moved", mtime=0))


def shout(requests, context):
    for request in requests:
        yield request.upper()
    context.set_trailing_metadata([("farewell", "bye")])
    context.abort(grpc.StatusCode.ABORTED, "enough")


def echo(socket):
    socket.send(socket.request.headers.get("Sec-WebSocket-Protocol", "none"))
    for message in socket:
        socket.send(message)


def pick(_, offered):
    return "chat" if "chat" in offered else None


rpc = grpc.server(ThreadPoolExecutor(2))
methods = {"Shout": grpc.stream_stream_rpc_method_handler(shout)}
rpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Echo", methods)])
rpc.add_insecure_port("127.0.0.1:50051")
rpc.start()
sockets = serve(echo, "127.0.0.1", 8765, select_subprotocol=pick, max_size=None)
threading.Thread(target=sockets.serve_forever).start()
ThreadingHTTPServer(("127.0.0.1", 8080), Web).serve_forever()
