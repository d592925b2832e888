"""The package imports its names on first use."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import bayesmix as bm


def test_importing_the_package_imports_no_numerical_library():
    code = "import sys, bayesmix as bm; bm.DataError; print(sorted({'jax', 'numpy', 'pandas'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_type_checkers_see_every_public_name():
    guard = next(node for node in ast.parse(Path(bm.__file__).read_text()).body if isinstance(node, ast.If))
    seen = {alias.asname: f"{line.module}.{alias.name}" for line in guard.body for alias in line.names if alias.asname}
    assert {*seen, *bm.families.__all__} == {*bm.__all__, "families"}
    for name, module in bm._MODULES.items():
        assert seen[name] == f"bayesmix.{module}.{name}"
        assert getattr(bm, name).__name__ == name


def test_a_misspelt_name_is_refused():
    with pytest.raises(AttributeError, match="Mixtrue"):
        _ = bm.Mixtrue


@pytest.mark.slow
def test_numpyro_is_whole_when_arviz_came_first():
    code = "import arviz, bayesmix as bm; bm.Gaussian; import numpyro; numpyro.distributions.distribution"
    subprocess.run([sys.executable, "-c", code], check=True)
