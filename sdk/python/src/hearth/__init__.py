"""Hearth's microVMs as sandboxes: `with Sandbox("image") as s: s.exec("ls")`."""

from ._blocking import Process, Sandbox
from ._process import AsyncProcess
from ._sandbox import AsyncSandbox
from ._types import FileEvent, FileInfo, HearthError, Output, Result, Token

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "FileEvent",
    "FileInfo",
    "HearthError",
    "Output",
    "Process",
    "Result",
    "Sandbox",
    "Token",
]
