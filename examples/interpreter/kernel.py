"""Runs cells of Python in one namespace, as a notebook does. POST a cell to get its outcome.

It does nothing to save its variables. They are in its memory, which a suspend and a fork keep.
"""

import ast
import io
import json
import traceback
from contextlib import redirect_stderr, redirect_stdout
from http.server import BaseHTTPRequestHandler, HTTPServer

namespace: dict[str, object] = {"__name__": "__main__"}


def evaluate(cell: str) -> object:
    """Returns the value of the cell's last line, if that is an expression."""
    module = ast.parse(cell, "<cell>")
    last = module.body[-1] if module.body else None
    if not isinstance(last, ast.Expr):
        exec(compile(module, "<cell>", "exec"), namespace)
        return None
    exec(compile(ast.Module(module.body[:-1], []), "<cell>", "exec"), namespace)
    return eval(compile(ast.Expression(last.value), "<cell>", "eval"), namespace)


class Kernel(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        cell = self.rfile.read(int(self.headers["Content-Length"])).decode()
        printed, value, error = io.StringIO(), None, None
        with redirect_stdout(printed), redirect_stderr(printed):
            try:
                value = repr(evaluate(cell))
            except BaseException:
                error = traceback.format_exc()
        body = json.dumps({"value": value, "printed": printed.getvalue(), "error": error}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


HTTPServer(("127.0.0.1", 8080), Kernel).serve_forever()
