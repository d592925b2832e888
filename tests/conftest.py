import json
from pathlib import Path

import jax
import pytest

import bayesmix as bm

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT.parent / "shared" / "reference"
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def pytest_configure(config):
    # Compiling is most of the suite's time, and the workers compile many of the same programs.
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
