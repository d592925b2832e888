"""The package as users get it: installed into a new environment, and run from an empty folder."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow

_NUMPYRO_NUTS = """
import jax, bayesmix as bm
from numpyro.infer import MCMC, NUTS
program = bm.Mixture(2).program(bm.datasets.faithful())
MCMC(NUTS(program), num_warmup=5, num_samples=5, progress_bar=False).run(jax.random.key(0))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", *arguments, env=os.environ | {"UV_PYTHON": sys.executable})


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_package_with_its_data_and_nothing_else(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"bayesmix"}
    assert {"bayesmix/py.typed", "bayesmix/datasets/penguins.csv", "bayesmix/report/report.css"} <= set(names)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo(source, wheel, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this copy of the source is not a git checkout")
    scripts, empty = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin"), tmp_path / "empty"
    empty.mkdir()
    uv("venv", scripts.parent)
    uv("pip", "install", "--python", scripts.parent, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(ROOT / ".jax_cache"), "PYTHONPATH": ""}
    # Writing the results uses the dependencies that the demo alone would not.
    flags = ["--out", "results"] if source == "wheel" else []
    printed = run(scripts / "bayesmix", "fit", "penguins", "-k", "3", *flags, cwd=empty, env=environment)
    assert "No problems found" in printed
    assert "Least certain rows" in printed
    if flags:
        run(scripts / "python", "-c", _NUMPYRO_NUTS, cwd=empty, env=environment)
        new = ROOT / "bayesmix" / "datasets" / "penguins.csv"
        assigned = run(scripts / "bayesmix", "predict", "results", new, cwd=empty, env=environment)
        assert assigned == (empty / "results" / "assignments.csv").read_text("utf-8-sig")
