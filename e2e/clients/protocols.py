"""Real gRPC, WebSocket and SSE clients against real servers in a guest, and the shell.

With the argument `dev`, they go through a dev session that serves the same app.
"""

import gzip
import json
import os
import queue
import ssl
import sys

import grpc
import httpx
from aws import APPS, Microvm, built, managed, microvms, refused, spec, upload, zip_of
from httpx_sse import connect_sse
from websockets.exceptions import ConnectionClosedOK, InvalidStatus
from websockets.sync import client

is_dev = sys.argv[1:] == ["dev"]


def build():
    packages = os.environ["HEARTH_TEST_GUEST_PACKAGES"]
    uri = upload(zip_of(APPS / "protocols", packages, keep=lambda path: "/boto" not in str(path)))
    ready = {"ready": "ENABLED", "readyTimeoutInSeconds": 200}
    hooks = {"port": 8080, "microvmImageHooks": ready}
    return built(microvms.create_microvm_image(name="protocols", **spec(uri, hooks=hooks)))


image = "local" if is_dev else build()
vm = Microvm(image, ingressNetworkConnectors=[managed("HTTP_INGRESS"), managed("SHELL_INGRESS")])
token = vm.headers["X-aws-proxy-auth"]

# The second event is sent only once the first has arrived here.
web = httpx.Client(base_url=vm.url, headers=vm.headers, timeout=120)
with connect_sse(web, "GET", "/events") as source:
    events = source.iter_sse()
    assert next(events).data == "first"
    with web.stream("GET", "/moved") as moved:
        assert (moved.status_code, moved.headers["location"]) == (302, "http://localhost/elsewhere")
        assert moved.headers.get_list("set-cookie") == ["a=1", "b=2"]
        assert gzip.decompress(b"".join(moved.iter_raw())) == b"moved"
    assert next(events).data == "second"

if is_dev:
    channel = grpc.insecure_channel(vm.host.removeprefix("http://"))
else:
    channel = grpc.secure_channel(f"{vm.host}:443", grpc.ssl_channel_credentials())
with channel:
    for force in ([], [("x-aws-proxy-force-h2", "true")]):
        metadata = [("x-aws-proxy-auth", token), ("x-aws-proxy-port", "50051"), *force]
        words = queue.Queue()
        call = channel.stream_stream("/test.Echo/Shout")(iter(words.get, None), metadata=metadata)
        for word in (b"a", b"b" * 1_000_000):
            words.put(word)
            assert next(call) == word.upper()
        words.put(None)
        assert (call.code(), call.details()) == (grpc.StatusCode.ABORTED, "enough")
        assert ("farewell", "bye") in call.trailing_metadata()
assert web.get("/", headers={"x-aws-proxy-force-h2": "true"}).status_code == 502


def connect(url, **members):
    # The library reads on one thread while it writes on another, which Python's TLS cannot be
    # trusted with when TLS 1.3's session tickets arrive during the first write.
    tls = ssl.create_default_context()
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    return client.connect(url, ssl=None if is_dev else tls, **members)


def offer(token, *others):
    return ["lambda-microvms", f"lambda-microvms.authentication.{token}", *others]


url, port = f"ws{vm.url.removeprefix('http')}/", "lambda-microvms.port.8765"
for members, picked, seen in [
    ({"subprotocols": offer(token, port)}, "lambda-microvms", "none"),
    ({"subprotocols": offer(token, port, "chat")}, "chat", "chat"),
    ({"additional_headers": vm.headers | {"X-aws-proxy-port": "8765"}}, None, "none"),
]:
    with connect(url, max_size=None, open_timeout=60, **members) as socket:
        assert (socket.subprotocol, socket.recv()) == (picked, seen)
        for message in ("é", os.urandom(1 << 20)):
            socket.send(message)
            assert socket.recv() == message
try:
    connect(url, subprotocols=offer("x", port)).close()
    raise AssertionError("a WebSocket opened without a token")
except InvalidStatus as error:
    assert error.response.status_code == 403

microvms.suspend_microvm(**vm.which)
shell = microvms.create_microvm_shell_auth_token(**vm.which, expirationInMinutes=5)["authToken"]
assert web.get("/shell", headers=shell).status_code == 502
with connect(
    f"{url}shell", subprotocols=offer(shell["X-aws-proxy-auth"]), open_timeout=60
) as socket:
    assert json.loads(socket.recv())["type"] == "session_init"
    socket.send(json.dumps({"type": "resize", "cols": 123, "rows": 45}))
    socket.send(b"echo $(stty size) $(id -un) $(ls /app/server.py); ")
    socket.send("[[ $- == *m* ]] && echo job-$((1 + 1)); exit\n")
    screen = b""
    try:
        while True:
            screen += socket.recv()
    except ConnectionClosedOK as closed:
        assert (closed.rcvd.code, closed.rcvd.reason) == (1000, "shell exited")
    assert b"45 123 root /app/server.py" in screen and b"job-2" in screen, screen

mixed = Microvm(image, ingressNetworkConnectors=[managed("ALL_INGRESS"), managed("SHELL_INGRESS")])
refusal = refused(microvms.create_microvm_shell_auth_token, **mixed.which, expirationInMinutes=5)
assert refusal[2].startswith("ALL_INGRESS cannot be combined")
print("done")
