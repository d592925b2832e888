"""The command line. Results go to standard output; progress, doubts and errors go to standard error."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import platformdirs

from bayesmix.cli.arguments import build_parser
from bayesmix.cli.output import tell
from bayesmix.errors import BayesmixError, BayesmixWarning

__all__ = ["main"]

_INTERRUPTED = 130  # as shells report Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = build_parser().parse_args(argv)
    _keep_compiled_code()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack the letters of a column's name
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", BayesmixWarning)
            warnings.showwarning = _show_warning
            options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has what it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        tell("Interrupted.")
        return _INTERRUPTED
    except Exception as error:
        if options.traceback:
            raise
        tell(f"error: {_explain(error)}")
        return 1
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, BayesmixError):
        return "\n".join([str(error), *getattr(error, "__notes__", [])])
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"{type(error).__name__}: {error}\nRun again with --traceback to see where it came from."


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"warning: {message}")


def _keep_compiled_code() -> None:
    """Compiling is most of a small fit's time. A cache that the user has set up is left as it is."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("bayesmix"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # A cache that can't be used only costs time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
