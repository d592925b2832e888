import importlib
import json
import warnings
from contextlib import nullcontext
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

import bayesmix as bm
from bayesmix.backends import choice, native
from tests.helpers import expecting

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT.parent / "shared" / "reference"
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]

# These check answers against something independent, so they hold on either back end.
STATISTICAL = {
    *("test_conformance", "test_criteria", "test_em", "test_fixed", "test_gaps", "test_groups", "test_posteriors"),
    *("test_regression", "test_unknown_k", "test_unlike_components", "test_weights_and_labels"),
    *("test_auxiliary", "test_classes", "test_ordinal", "test_standard_errors", "test_survey"),
    *("test_censored", "test_factors", "test_forms", "test_random_effects", "test_shrink", "test_subjects"),
    *("test_known_groups", "test_markov", "test_nested", "test_binned", "test_errors", "test_skewed", "test_truncated"),
    *("test_latent_trait", "test_trajectories", "test_outcomes", "test_goodness"),
}


def pytest_addoption(parser):
    parser.addoption(
        "--backend", choices=["auto", "xla"], default="auto", help="what runs a fit that names no back end"
    )


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem in STATISTICAL:
            item.add_marker("statistical")


@pytest.fixture(scope="session", autouse=True)
def default_backend(request):
    """On an accelerator "auto" means XLA. Without the core it does too, with a warning that would fail one test."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("backend") == "xla" or not native.BUILT:
            patch.setattr(choice, "on_accelerator", lambda: True)
        yield


@pytest.fixture(autouse=True)
def expected_findings(request):
    marker = request.node.get_closest_marker("expect")
    with expecting(*marker.args) if marker else nullcontext():
        yield


@pytest.fixture(autouse=True)
def close_figures():
    """Some tests count the open figures, so none may outlive the test that drew it."""
    yield
    plt.close("all")


def pytest_configure(config):
    plt.switch_backend("agg")
    # ArviZ 0.23 writes a file at its first import of a day, and workers that do so at once would collide.
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module("arviz")
    # The workers compile many of the same programs.
    jax.config.update("jax_compilation_cache_dir", str(ROOT / ".jax_cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session")
def reference():
    """The folder of public data with outside answers."""
    if not REFERENCE.is_dir():
        pytest.skip("the reference data is not beside the repository, in ../shared/reference")
    return REFERENCE


@pytest.fixture(scope="session")
def answers(reference):
    return json.loads((reference / "answers.json").read_text())


@pytest.fixture(scope="session")
def penguins():
    """The four measurements of the 342 birds that have them."""
    return bm.datasets.penguins()[MEASUREMENTS].dropna()


@pytest.fixture(scope="session")
def penguins_fit(penguins):
    return bm.fit(bm.Mixture(3), penguins, progress=False)
