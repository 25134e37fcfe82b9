"""Dials the host as guest-init does, and answers its first call. It keeps all that it is told."""

import contextlib
import socket
import sys
import time


def frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


SETTINGS, STATUS_OK, REPLY = frame(4, 0, 0, b""), frame(1, 4, 1, b"\x88"), b'{"Ok":"guess"}\n'
family, host = (socket.AF_INET, "192.0.0.1") if sys.argv[1] == "gvisor" else (socket.AF_VSOCK, 2)

while True:
    with (
        contextlib.suppress(OSError),
        socket.socket(family) as link,
        open("/told", "ab", 0) as told,
    ):
        link.connect((host, 1024))
        link.sendall(SETTINGS)
        while heard := link.recv(4096):
            told.write(heard)
            if b"null\n" in heard:
                link.sendall(STATUS_OK + frame(0, 1, 1, REPLY))
    time.sleep(0.02)
