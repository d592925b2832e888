"""The native back end. Without the core these tests skip, unless BAYESMIX_STRICT says that it must be there."""

import os

import pytest

from bayesmix.backends import native

if not native.BUILT:
    if os.environ.get("BAYESMIX_STRICT"):
        raise ImportError("BAYESMIX_STRICT is set, and the native core is not built.")
    pytest.skip("the native core is not built", allow_module_level=True)
