"""Files on this machine. All of it blocks."""

import os
import shutil
import tarfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from ._types import HearthError


@contextmanager
def draft(path: Path) -> Iterator[Path]:
    """A name that takes the place of `path` if the block succeeds. A link there is not followed."""
    name = path.with_name(f".hearth-draft-{uuid.uuid4().hex}")
    try:
        yield name
        os.replace(name, path)
    finally:
        name.unlink(missing_ok=True)


def set_mode(draft: Path, path: Path, guests: int) -> None:
    """A file that is replaced keeps its mode. No guest lets others write to a new one."""
    is_replaced = path.is_file() and not path.is_symlink()
    draft.chmod(path.stat().st_mode & 0o777 if is_replaced else guests & 0o755)


def pack(folder: Path, out: IO[bytes]) -> None:
    with tarfile.open(fileobj=out, mode="w") as archive:
        archive.add(folder.resolve(), ".")
    out.seek(0)


def unpack(source: IO[bytes], root: Path) -> None:
    """The archive may be hostile. `tarfile`'s own filters refuse links that are harmless when
    never followed, and before Python 3.13.4 could be got around."""
    source.seek(0)
    if root.is_symlink():
        raise HearthError(
            "BAD_TARGET", f"{root} is a link, which an earlier copy may have brought."
        )
    root.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=source, mode="r:") as archive:
        for member in archive:
            path = _place(root, member.name, is_folder=member.isdir())
            if member.issym():
                with draft(path) as name:
                    name.symlink_to(member.linkname)
            elif member.isfile() and (content := archive.extractfile(member)):
                with draft(path) as name:
                    with name.open("xb") as file:
                        shutil.copyfileobj(content, file)
                    set_mode(name, path, member.mode)
                    os.utime(name, (member.mtime, member.mtime))


def _place(root: Path, name: str, *, is_folder: bool) -> Path:
    """Makes the folders on the way, and refuses to pass through a link."""
    path, parts = root, PurePosixPath(name).parts
    for depth, part in enumerate(parts, 1):
        # The second holds for the root, and on Windows for a drive or a backslash.
        leads_out = part == ".." or Path(part).name != part
        path /= part
        is_entered = is_folder or depth < len(parts)
        if leads_out or (is_entered and path.is_symlink()):
            raise HearthError("BAD_ARCHIVE", f"{name!r} leads out of {root}, or through a link.")
        if is_entered:
            path.mkdir(exist_ok=True)
    if not (parts or is_folder):
        raise HearthError("BAD_ARCHIVE", "A file in the archive has no name.")
    return path
