"""A Griffe extension: the API page shows docstrings as `help` does, with the glossary's entries filled in."""

import inspect
import pkgutil
from typing import Any

import griffe


class AsImported(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        if func.docstring and func.path.startswith(("bayesmix.plot.", "bayesmix.result.")):
            func.docstring.value = inspect.getdoc(pkgutil.resolve_name(func.path)) or ""
