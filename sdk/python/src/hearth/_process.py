"""A command in a sandbox."""

import uuid
from base64 import b64decode
from collections.abc import AsyncIterator
from functools import partial
from signal import Signals

import httpx

from ._transport import Connection, as_bytes, lines, patiently
from ._types import HearthError, Json, Output, Result

# So that a command which prints without end cannot fill this process.
OUTPUT_LIMIT = 128 << 20


class AsyncProcess:
    """It outlasts suspends, restarts of the server, and this object."""

    def __init__(self, connection: Connection, id: str, offset: int = 0) -> None:
        self.id = id
        self.offset = offset
        self._connection = connection
        self._path = f"/commands/{id}"
        self._exit: Json | None = None

    async def stream(self) -> AsyncIterator[Output]:
        """Yields its output from `offset` on, until it has ended."""
        dropped = 0
        while self._exit is None:
            async for event in lines(await patiently(self._attach)):
                self.offset = event.get("next", self.offset)
                if event["type"] in ("stdout", "stderr"):
                    yield Output(event["type"], b64decode(event["data"]), self.offset, dropped)
                    dropped = 0
                elif event["type"] == "dropped":
                    dropped += event["bytes"]
                elif event["type"] == "exit":
                    self._exit = event
        if dropped:
            yield Output("stdout", b"", self.offset, dropped)

    async def wait(self, *, limit: int = OUTPUT_LIMIT) -> Result:
        """Returns its exit, with the unread output: `limit` bytes of each kind, at most."""
        streams, dropped = {"stdout": bytearray(), "stderr": bytearray()}, 0
        async for output in self.stream():
            kept = output.data[: limit - len(streams[output.source])]
            streams[output.source] += kept
            dropped += output.dropped_before + len(output.data) - len(kept)
        assert self._exit is not None
        stdout, stderr = map(bytes, streams.values())
        code, timed_out, continues = (
            self._exit[it] for it in ("code", "timedOut", "outputContinues")
        )
        return Result(code, stdout, stderr, timed_out, dropped, continues)

    async def write(self, data: str | bytes, *, close: bool = False) -> None:
        """Writes to its standard input, and with `close` ends that."""
        query = {"key": uuid.uuid4().hex, "close": close}
        write = partial(
            self._connection.ask, "POST", f"{self._path}/input", query, content=as_bytes(data)
        )
        while True:
            try:
                await patiently(write)
                return
            except HearthError as error:
                if error.code != "TOKEN_EXPIRED":
                    raise

    async def kill(self, signal: str | int = "TERM") -> None:
        """Sends a signal to its process group."""
        name = signal if isinstance(signal, str) else Signals(signal).name
        await self._connection.ask(
            "POST", f"{self._path}/signal", json={"signal": name.upper().removeprefix("SIG")}
        )

    async def resize(self, columns: int, rows: int) -> None:
        await self._connection.ask(
            "POST", f"{self._path}/resize", json={"columns": columns, "rows": rows}
        )

    async def _attach(self) -> httpx.Response:
        return await self._connection.open("GET", f"{self._path}/output", {"from": self.offset})
