"""What goes into the calls, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Literal, TypedDict

Json = dict[str, Any]
Operation = Literal["exec", "read-files", "write-files", "tunnel", "usage", "keepalive"]


class HearthError(Exception):
    """A refusal. `code` is such as `NOT_FOUND` from a guest, or an AWS exception's name."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Lifetime(TypedDict, total=False):
    """Times are in seconds."""

    idle: int
    suspended: int
    auto_resume: bool
    busy_cpu_percent: int
    max_duration: int
    at_deadline: Literal["terminate", "suspend", "stop"]


class Launch(Lifetime, total=False):
    version: str
    name: str
    tags: Mapping[str, str]
    env: Mapping[str, str]
    payload: str
    role: str
    egress: str
    allow: list[str]


class Settings(TypedDict, total=False):
    """Of a command. What is left out is as the app has it. `terminal` may give columns and rows."""

    env: Mapping[str, str]
    cwd: str | PurePosixPath
    user: str
    timeout: float
    terminal: bool | tuple[int, int]


class Token(TypedDict):
    """All that a client needs to work in one sandbox. It is plain JSON."""

    microvmId: str
    endpoint: str
    token: str
    expiresAt: float


@dataclass(frozen=True)
class Output:
    """A piece of a command's output. `offset` is the place after it, to attach at."""

    source: Literal["stdout", "stderr"]
    data: bytes
    offset: int
    dropped_before: int = 0


@dataclass(frozen=True)
class Result:
    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    dropped: int
    output_continues: bool

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class FileInfo:
    name: str
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    uid: int
    gid: int
    modified_at: float
    target: str | None

    @classmethod
    def of(cls, it: Json) -> "FileInfo":
        owner, mode = (it["uid"], it["gid"]), int(it["mode"], 8)
        return cls(it["name"], it["kind"], it["size"], mode, *owner, it["modifiedAt"], it["target"])


@dataclass(frozen=True)
class FileEvent:
    """`watching` comes first. After `missed`, changes may have gone unreported."""

    type: Literal["watching", "created", "modified", "removed", "missed"]
    path: str | None = None
