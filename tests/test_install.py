"""The package as users get it: installed into a new environment, and run from an empty folder."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pyreadstat
import pytest

import bayesmix as bm
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

_FIT = """
import bayesmix as bm
fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), bm.EM(starts=2), progress=False)
print(fit.backend, round(fit.bic), bm.__file__)
"""
# The README's first example, and then the back end of each fit that it left in a variable.
_README = f"""
import matplotlib
matplotlib.use("agg")
{re.search(r"```python(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]}
made = [getattr(value, "best", value) for value in list(globals().values())]
print("Ran on", *sorted({{fit.backend for fit in made if isinstance(fit, bm.Fit)}}))
"""
_NUMPYRO_NUTS = """
import jax, bayesmix as bm
from numpyro.infer import MCMC, NUTS
program = bm.Mixture(2).program(bm.datasets.faithful())
MCMC(NUTS(program), num_warmup=5, num_samples=5, progress_bar=False).run(jax.random.key(0))
"""


def run(*command, cwd=None, **variables):
    """As a user would run it: without CI's strictness, and without this folder on the path."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("BAYESMIX_STRICT", "PYTHONPATH")}
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=inherited | variables)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def pip(*arguments, **variables):
    return run(sys.executable, "-m", "pip", *arguments, **variables)


def uv(*arguments):
    return run(sys.executable, "-m", "uv", *arguments, UV_PYTHON=sys.executable)


def scripts_of(environment):
    return environment / ("Scripts" if os.name == "nt" else "bin")


def install_and_fit(folder, *source, **variables):
    """Installs bayesmix alone, and borrows its dependencies. Returns the back end and the warnings."""
    venv.create(environment := folder / "env")
    pip("--python", environment, "install", "--no-deps", "--no-cache-dir", *source, **variables)
    (next(environment.rglob("site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    done = run(scripts_of(environment) / "python", "-c", _FIT, cwd=folder)
    backend, bic, file = done.stdout.strip().split(maxsplit=2)
    assert bic == "2322"  # as scikit-learn and mclust find
    assert file.startswith(str(ROOT if "--editable" in source else environment))
    return backend, done.stderr


def assert_readme_runs_natively(environment, folder):
    printed = run(scripts_of(environment) / "python", "-c", _README, cwd=folder).stdout
    assert printed.splitlines()[-1] == "Ran on native"


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    uv("build", "--sdist", "--out-dir", folder := tmp_path_factory.mktemp("sdist"), ROOT)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    """What pip makes of the sdist on its way to installing it."""
    pip("wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", folder := tmp_path_factory.mktemp("wheel"), sdist)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("route", ["folder", "editable", "git"])
def test_an_install_from_source_runs_on_the_native_core(route, tmp_path):
    if route == "git" and not (ROOT / ".git").exists():
        pytest.skip("this copy of the source is not a git checkout")
    source = {"folder": [ROOT], "editable": ["--editable", ROOT], "git": [f"git+{ROOT.as_uri()}"]}[route]
    backend, warnings = install_and_fit(tmp_path, *source)
    assert backend == "native", warnings
    if route == "git":
        assert_readme_runs_natively(tmp_path / "env", tmp_path)


@pytest.mark.parametrize("flags", [[], ["--editable"]], ids=["folder", "editable"])
def test_without_a_compiler_it_installs_runs_on_xla_and_says_how_to_do_better(flags, tmp_path):
    backend, warnings = install_and_fit(tmp_path, *flags, ROOT, CXX=str(tmp_path / "no-compiler"))
    assert backend == "xla"
    assert "C++20 compiler" in warnings


def test_in_ci_a_failed_build_fails_the_install(tmp_path):
    with pytest.raises(AssertionError, match="no-compiler"):
        install_and_fit(tmp_path, ROOT, CXX=str(tmp_path / "no-compiler"), BAYESMIX_STRICT="1")


def test_the_wheel_holds_the_package_with_its_data_and_core_and_nothing_else(wheel):
    names = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert {name.split("/")[0] for name in names} == {"bayesmix"}
    assert {"bayesmix/py.typed", "bayesmix/datasets/penguins.csv", "bayesmix/report/report.css"} <= set(names)
    cores = [name for name in names if name.startswith("bayesmix/backends/native/_core.")]
    assert sorted(name.endswith(".pyi") for name in cores) == [False, True], "the core and its types"
    assert not any(name.endswith((".cpp", ".hpp", ".pyc")) for name in names)


def test_the_wheel_with_only_its_declared_dependencies_runs_the_demo(wheel, tmp_path):
    scripts, empty = scripts_of(tmp_path / "env"), tmp_path / "empty"
    empty.mkdir()
    uv("venv", scripts.parent)
    uv("pip", "install", "--python", scripts.parent, wheel)
    assert run(scripts / "python", "-c", _FIT, cwd=empty).stdout.startswith("native")
    assert_readme_runs_natively(scripts.parent, empty)
    # Writing the results uses the dependencies that the demo alone would not.
    printed = run(scripts / "bayesmix", "fit", "penguins", "-k", "3", "--out", "results", cwd=empty).stdout
    assert "No problems found" in printed
    assert "Least certain rows" in printed
    run(scripts / "python", "-c", _NUMPYRO_NUTS, cwd=empty)
    assigned = run(scripts / "bayesmix", "predict", "results", ROOT / "bayesmix/datasets/penguins.csv", cwd=empty)
    assert assigned.stdout == (empty / "results" / "assignments.csv").read_text("utf-8-sig")
    # Each kind of file has a library of its own, which is imported only when it is needed.
    geyser = bm.datasets.faithful().rename(columns={"waiting": "durée"})
    geyser.to_csv(empty / "in.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    pyreadstat.write_sav(geyser, empty / "in.sav")
    run(scripts / "bayesmix", "fit", "in.sav", "-k", "2", "--engine", "em", "--out", "geyser", cwd=empty)
    run(scripts / "bayesmix", "predict", "geyser", "in.csv", "--out", "out.xlsx", cwd=empty)
