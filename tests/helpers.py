"""Small tools that several test files share."""

import warnings
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from arviz_stats.base import array_stats

import bayesmix as bm
from bayesmix.checks import verdict
from bayesmix.findings import Kind
from bayesmix.result.conclusion import conclude
from bayesmix.runtime import Progress

# For calibration, whose truths come from the prior and whose chains are short.
ANYTHING = tuple(Kind)


@contextmanager
def expecting(*kinds):
    """Silence the warnings of these kinds of finding. Any other goes on to pytest, which makes an error of it.

    "no finding" stands for a warning that tells of none, such as that of an unreliable LOO.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bm.FitWarning)
        yield
    for one in caught:
        if not (issubclass(one.category, bm.FitWarning) and set(one.message.kinds or ["no finding"]) <= set(kinds)):
            warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)


def checked_fit(*args, expect=(), **options):
    """`bm.fit`, which may warn only of the kinds of finding in `expect`."""
    with expecting(*expect):
        return bm.fit(*args, progress=False, **options)


def altered(fit, **changes):
    """The fit with some fields of its record set anew."""
    return bm.Fit(replace(fit.record, **changes))


def concluded(fit, **changes):
    """The fit relabelled and diagnosed again, with some fields of its draws set anew."""
    draws = replace(fit.record.draws, **changes)
    raw = replace(fit.record, draws=draws, diagnostics=verdict.unchecked((), draws, fit.engine))
    return bm.Fit(conclude(raw, Progress(False)))


def kinds(fit):
    return {finding.kind for finding in fit.diagnostics.findings}


def blobs(centres, size, sd=1.0, seed=0):
    """`size` rows around each centre, in order."""
    centres = np.asarray(centres, float)
    return np.repeat(centres, size, axis=0) + sd * np.random.default_rng(seed).normal(
        size=(size * len(centres), *centres.shape[1:])
    )


def mcse(draws, method="mean"):
    """The Monte Carlo error of the mean or sd of draws [chain, draw, ...]."""
    draws = np.moveaxis(np.asarray(draws), (0, 1), (-2, -1))
    if method == "mean":
        return array_stats.mcse(draws)
    # By the delta method. ArviZ 0.23 uses the ESS of the mean here, which is far too high for antithetic chains.
    squares = (draws - draws.mean((-2, -1), keepdims=True)) ** 2
    return array_stats.mcse(squares) / (2 * draws.std((-2, -1)))


def assert_same_posterior(first, second):
    """Every mean and sd agrees within 4.5 Monte Carlo errors, which allows for a few hundred comparisons."""
    first, second = first.summary(), second.summary()
    for figure in ("mean", "sd"):
        error = np.hypot(first[f"mcse_{figure}"], second[f"mcse_{figure}"])
        assert (abs(first[figure] - second[figure]) / error).max() < 4.5, figure
