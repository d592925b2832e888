"""The core, built with the address and undefined-behaviour sanitizers, passes its tests."""

import os
import sys

import pytest

from tests.conftest import ROOT
from tests.test_install import pip, run

# The sanitized build takes the place of whichever core is installed.
_PYTEST = """
import importlib.util, sys, pytest
spec = importlib.util.spec_from_file_location("bayesmix.backends.native._core", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
from bayesmix.backends import native
assert native.core.__file__ == sys.argv[1]
sys.exit(pytest.main(["-q", "-x", "--capture=no", *sys.argv[2:]]))
"""
_TESTS = (
    "tests/backends/native/test_fuzz.py",
    "tests/backends/native/test_programs.py::test_vector_functions_over_their_whole_range",
    "tests/backends/native/test_threads.py::test_the_same_seed_gives_the_same_draws_on_any_number_of_threads",
    "tests/backends/native/test_models.py::test_value_and_gradient_equal_xlas[gaps, weights and labels]",
    "tests/models/structures/test_markov.py::test_a_long_series_is_smoothed_alike_in_blocks[native]",
    "tests/models/structures/test_nested.py::test_a_weight_counts_pupils_within_their_school",
)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the sanitizers are preloaded as Linux does it")
def test_the_core_is_clean_under_the_sanitizers(tmp_path):
    settings = "cmake.define.BAYESMIX_SANITIZE=ON", "cmake.build-type=None", "install.strip=false"
    options = [f"--config-settings={setting}" for setting in settings]
    pip("install", "--no-deps", "--target", tmp_path, *options, ROOT, BAYESMIX_STRICT="1", CXXFLAGS="-O1 -g1")
    (core,) = tmp_path.rglob("_core*.so")
    assert b"__asan_report" in core.read_bytes()
    assert b"__ubsan_handle" in core.read_bytes()

    # Python itself is not sanitized and links no C++ library, so both must be loaded first. It never frees everything.
    compiler = os.environ.get("CXX", "c++")
    libraries = (run(compiler, f"-print-file-name={name}.so").stdout.strip() for name in ("libasan", "libstdc++"))
    sanitizing = {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1"}
    run(sys.executable, "-c", _PYTEST, core, *_TESTS, cwd=ROOT, **sanitizing)
