"""A sandbox's files. A path that is not absolute begins at the app's working folder."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from . import _local
from ._transport import Connection, as_bytes, lines, patiently
from ._types import FileEvent, FileInfo

PIECE = 1 << 20


class Files:
    _connection: Connection

    async def read(self, path: str) -> bytes:
        return await (await self._connection.open("GET", "/files/content", {"path": path})).aread()

    async def write(
        self, path: str, data: str | bytes, *, mode: int | None = None, user: str | None = None
    ) -> None:
        """The file appears whole or not at all, with any folders that are missing above it."""
        query = {"path": path, "mode": None if mode is None else f"{mode:o}", "user": user}
        await self._connection.ask("PUT", "/files/content", query, content=as_bytes(data))

    async def upload(
        self, local: str | PathLike[str], path: str, *, user: str | None = None
    ) -> None:
        """Copies a file to `path`, or a folder's content into it."""
        source, query = Path(local), {"path": path, "user": user}
        with TemporaryFile() if source.is_dir() else source.open("rb") as file:
            if source.is_dir():
                await asyncio.to_thread(_local.pack, source, file)
            else:
                query["newMode"] = f"{source.stat().st_mode & 0o777:o}"
            route = "/files/tree" if source.is_dir() else "/files/content"
            await self._connection.ask("PUT", route, query, content=_pieces(file))

    async def download(self, path: str, local: str | PathLike[str]) -> None:
        """Copies a file to `local`, or a folder's content into it. Nothing is written elsewhere."""
        info = await self._connection.ask("GET", "/files/stat", {"path": path})
        if (info["targetKind"] or info["kind"]) == "directory":
            with TemporaryFile() as archive:
                await self._fetch("/files/tree", path, archive)
                await asyncio.to_thread(_local.unpack, archive, Path(local))
            return
        if (target := Path(local)).is_dir():
            raise IsADirectoryError(f"{target} is a folder. Name the file to write.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with _local.draft(target) as name, name.open("xb") as file:
            await self._fetch("/files/content", path, file)
            _local.set_mode(name, target, 0o644 if info["target"] else int(info["mode"], 8))

    async def listdir(self, path: str = ".") -> list[FileInfo]:
        listing = await self._connection.ask("GET", "/files", {"path": path})
        return [FileInfo.of(entry) for entry in listing["entries"]]

    async def stat(self, path: str) -> FileInfo:
        return FileInfo.of(await self._connection.ask("GET", "/files/stat", {"path": path}))

    async def mkdir(self, path: str, *, user: str | None = None) -> None:
        await self._connection.ask("PUT", "/files/directory", {"path": path, "user": user})

    async def move(self, source: str, target: str) -> None:
        await self._connection.ask("POST", "/files/move", {"from": source, "to": target})

    async def remove(self, path: str, *, recursive: bool = False) -> None:
        await self._connection.ask("DELETE", "/files", {"path": path, "recursive": recursive})

    async def watch(self, path: str, *, recursive: bool = False) -> AsyncIterator[FileEvent]:
        begin = partial(
            self._connection.open, "GET", "/files/watch", {"path": path, "recursive": recursive}
        )
        first = FileEvent("watching")
        while True:
            async for event in lines(await patiently(begin)):
                yield (
                    first
                    if event["type"] == "watching"
                    else FileEvent(event["type"], event.get("path"))
                )
            first = FileEvent("missed")

    async def _fetch(self, route: str, path: str, file: IO[bytes]) -> None:
        async with aclosing(await self._connection.open("GET", route, {"path": path})) as response:
            async for piece in response.aiter_bytes():
                file.write(piece)


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(file.read, PIECE):
        yield piece
