"""The native back end: JAX traces a model once, `lowering` turns that into tapes, and a C++ core runs them."""

from contextlib import suppress
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any


def _load() -> Any:
    with suppress(ImportError):
        return import_module(f"{__name__}._core")
    # In a source folder, the package there hides the installed one, which has the compiled core.
    with suppress(ImportError):
        __path__.append(str(metadata.distribution("bayesmix").locate_file(__name__.replace(".", "/"))))
        return import_module(f"{__name__}._core")
    return None


if TYPE_CHECKING:
    from bayesmix.backends.native import _core as core
else:
    core = _load()
BUILT = core is not None
