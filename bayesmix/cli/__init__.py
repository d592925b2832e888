"""The command line. Results go to standard output; progress, notices, warnings and errors go to standard error.

JAX takes seconds to import, so it waits until the flags and the file have been accepted.
"""

import atexit
import gc
import io
import json
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from bayesmix.cli.arguments import build_parser
from bayesmix.cli.messages import tell, worded
from bayesmix.errors import BayesmixError, BayesmixWarning, Notice

__all__ = ["main"]

_FAILED, _NOT_OK, _INTERRUPTED = 1, 3, 130  # argparse has 2, and the last is how shells report Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    _write_any_letter()
    words = list(sys.argv[1:] if argv is None else argv)
    options = build_parser().parse_args(words, Namespace(words=words, warned=[]))
    # The collector's walks through pandas, while it loads and again at exit, are a quarter of a refusal's time.
    gc.disable()
    atexit.register(gc.freeze)
    try:
        ok = _run(options)
    except KeyboardInterrupt:
        tell("Interrupted.")
        return _INTERRUPTED
    except Exception as error:
        if options.traceback:
            raise
        tell(f"error: {_explain(error)}")
        if options.json:
            print(json.dumps({"ok": False, "error": _explain(error)}, ensure_ascii=False))
        return _FAILED
    finally:
        gc.enable()
    return _NOT_OK if options.strict and not ok else 0


def _run(options: Namespace) -> bool:
    """Whether the fit is `ok`. Each warning is shown once, and kept in `options.warned`."""
    from bayesmix.cli import commands  # which import pandas, and --help can do without it

    def show(warning: Warning, *_: Any, **__: Any) -> None:
        if str(warning) not in map(str, options.warned):
            options.warned.append(warning)
            tell(("" if isinstance(warning, Notice) else "warning: ") + worded(warning))

    with warnings.catch_warnings():
        warnings.simplefilter("always", BayesmixWarning)
        warnings.simplefilter("always", Notice)
        warnings.showwarning = show  # type: ignore[assignment]
        ok, printed = options.command(commands)(options)
        try:
            sys.stdout.writelines(printed)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader, such as `head`, has what it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return bool(ok)


def _write_any_letter() -> None:
    """A file or a pipe gets UTF-8. A terminal keeps its own encoding, which may lack the letters of a name."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def _explain(error: Exception) -> str:
    if isinstance(error, BayesmixError):
        return "\n".join([worded(error), *getattr(error, "__notes__", [])])
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"{type(error).__name__}: {error}\nRun again with --traceback to see where it came from."
