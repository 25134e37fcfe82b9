"""The same classes for code that is not asynchronous. Their work is done on a thread of ours."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from ._process import AsyncProcess
from ._sandbox import AsyncSandbox
from ._types import Json, Launch, Settings, Token

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork leaves the thread behind."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="hearth", daemon=True).start()
    return loop


_starting = threading.Lock()


def _wait(work: Awaitable[T]) -> T:
    async def coroutine() -> T:
        return await work

    with _starting:
        loop = _loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(coroutine(), loop)
    try:
        return future.result()
    finally:
        future.cancel()


def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(method(self._async, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._async, *args, **kwargs)
        while (item := _wait(anext(items, None))) is not None:
            yield item

    return call


class Process:
    """A command. It outlasts suspends, restarts of the server, and this object."""

    def __init__(self, process: AsyncProcess) -> None:
        self._async = process
        self.id = process.id

    @property
    def offset(self) -> int:
        return self._async.offset

    stream = _iterating(AsyncProcess.stream)
    wait = _blocking(AsyncProcess.wait)
    write = _blocking(AsyncProcess.write)
    kill = _blocking(AsyncProcess.kill)
    resize = _blocking(AsyncProcess.resize)


class Sandbox:
    """Making one launches it. The end of a `with` block terminates it.

    Unless told otherwise it sleeps after five idle minutes, and wakes at the next call.
    """

    def __init__(self, image: str, *, profile: str | None = None, **launch: Unpack[Launch]) -> None:
        self._async = _wait(AsyncSandbox(image, profile=profile, **launch))

    @classmethod
    def _of(cls, inner: AsyncSandbox) -> Sandbox:
        sandbox = cls.__new__(cls)
        sandbox._async = inner
        return sandbox

    @classmethod
    def connect(cls, id: str, *, profile: str | None = None) -> Sandbox:
        """One that exists, by its ID or name. The end of a `with` block leaves it running."""
        return cls._of(_wait(AsyncSandbox.connect(id, profile=profile)))

    @classmethod
    def from_token(cls, token: Token) -> Sandbox:
        """With no keys, and only the operations that the token names."""
        return cls._of(AsyncSandbox.from_token(token))

    @staticmethod
    def find(tags: Mapping[str, str] | None = None, *, profile: str | None = None) -> list[Json]:
        """The microVMs that have these tags and have not ended, newest first."""
        return _wait(AsyncSandbox.find(tags, profile=profile))

    @property
    def id(self) -> str:
        return self._async.id

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        _wait(self._async.__aexit__())

    def start(
        self,
        command: str | Sequence[str],
        *,
        stdin: bool = False,
        background: bool = True,
        **settings: Unpack[Settings],
    ) -> Process:
        """In the `background` its output waits for no reader, and the last 16 MiB are kept."""
        return Process(
            _wait(self._async.start(command, stdin=stdin, background=background, **settings))
        )

    def attach(self, id: str, offset: int = 0) -> Process:
        return Process(self._async.attach(id, offset))

    def fork(
        self,
        count: int = 1,
        *,
        checkpoint: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> list[Sandbox]:
        """Copies its memory and files into new sandboxes, which `with` terminates."""
        return [
            self._of(it) for it in _wait(self._async.fork(count, checkpoint=checkpoint, tags=tags))
        ]

    exec = _blocking(AsyncSandbox.exec)
    processes = _blocking(AsyncSandbox.processes)
    usage = _blocking(AsyncSandbox.usage)
    read = _blocking(AsyncSandbox.read)
    write = _blocking(AsyncSandbox.write)
    upload = _blocking(AsyncSandbox.upload)
    download = _blocking(AsyncSandbox.download)
    listdir = _blocking(AsyncSandbox.listdir)
    stat = _blocking(AsyncSandbox.stat)
    mkdir = _blocking(AsyncSandbox.mkdir)
    move = _blocking(AsyncSandbox.move)
    remove = _blocking(AsyncSandbox.remove)
    watch = _iterating(AsyncSandbox.watch)
    info = _blocking(AsyncSandbox.info)
    suspend = _blocking(AsyncSandbox.suspend)
    resume = _blocking(AsyncSandbox.resume)
    stop = _blocking(AsyncSandbox.stop)
    terminate = _blocking(AsyncSandbox.terminate)
    keepalive = _blocking(AsyncSandbox.keepalive)
    allow = _blocking(AsyncSandbox.allow)
    update = _blocking(AsyncSandbox.update)
    checkpoint = _blocking(AsyncSandbox.checkpoint)
    delete_checkpoint = _blocking(AsyncSandbox.delete_checkpoint)
    rollback = _blocking(AsyncSandbox.rollback)
    commit = _blocking(AsyncSandbox.commit)
    token = _blocking(AsyncSandbox.token)
    link = _blocking(AsyncSandbox.link)
    request = _blocking(AsyncSandbox.request)
