"""R-hat, ESS and the summary's table against ArviZ."""

import warnings

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

from bayesmix.summaries.parameters.arviz_bridge import is_old
from bayesmix.summaries.parameters.summary import summarise


@pytest.mark.parametrize("shape", [(4, 1000), (3, 101), (1, 400), (2, 9), (4, 4)])
def test_the_summary_is_that_of_arviz(shape):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=shape)
    series = [lfilter([1], [1, -memory], rng.normal(size=shape)) for memory in (-0.8, 0, 0.6, 0.99)]
    series += [noise.round(), np.exp(3 * noise), noise + np.arange(shape[0])[:, None], 1e-7 * noise + 5]
    draws = xr.Dataset({"x": (("chain", "draw", "kind"), np.stack(series, -1)), "y": (("chain", "draw"), noise)})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = pd.DataFrame(arviz_stats.summary(draws, ci_prob=0.8, ci_kind="eti", round_to="none"))
    # ArviZ 0.x takes the ESS of the draws for that of their squares.
    columns = expected.columns.drop(["mcse_sd"] if is_old() else [])
    pd.testing.assert_frame_equal(summarise(draws, 0.8, chains=True)[columns], expected[columns], rtol=1e-6, atol=0)
