import numpy as np
import pytest

from tests import calibration

pytestmark = pytest.mark.slow

LEAST_P = 0.01 / 40  # one chance in a hundred that any of the 40 right answers fails


@pytest.mark.parametrize("model", calibration.MODELS)
@pytest.mark.parametrize("engine", ["nuts", "gibbs", "svi"])
def test_ranks_are_uniform(engine, model):
    ranks = calibration.ranks(model, engine)
    print(engine, model, "p:", calibration.uniformity(ranks).round(3), "80% coverage:", calibration.coverage(ranks))
    assert calibration.uniformity(ranks).min() > LEAST_P


def test_ranks_are_uniform_with_more_components_than_the_rows_fill():
    """Of six components with sparse weights, thirty rows leave one or two empty and others with a row or two."""
    p_values = calibration.uniformity(calibration.ranks("gaussian", "gibbs", k=6, concentration=0.5))
    print("spare components, p:", p_values.round(3))
    assert p_values.min() > LEAST_P


def test_a_wrong_likelihood_is_caught():
    """Every row is counted twice."""
    p_values = calibration.uniformity(calibration.ranks("bernoulli", "gibbs", np.full(calibration.N_ROWS, 2)))
    print("wrong likelihood, p:", p_values)
    assert p_values.min() < LEAST_P
