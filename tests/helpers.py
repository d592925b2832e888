"""Small tools that several test files share."""

import warnings
from dataclasses import replace

import numpy as np
from arviz_stats.base import array_stats

import bayesmix as bm
from bayesmix.engines.feed import Feed
from bayesmix.fitting.intake import Bound
from bayesmix.fitting.pipeline import conclude
from bayesmix.runtime import Progress


def quiet_fit(*args, **options):
    """For tests that read `diagnostics` themselves, or that are about something else."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.FitWarning)
        return bm.fit(*args, progress=False, **options)


def altered(fit, **changes):
    """The fit with some fields of its record set anew."""
    return bm.Fit(replace(fit.record, **changes))


def concluded(fit, **changes):
    """The fit relabelled and diagnosed again, with some fields of its draws set anew."""
    record = fit.record
    bound = Bound(fit.model, fit.engine, record.binding, record.rows, Feed(record.rows.distinct))
    return bm.Fit(conclude(bound, replace(record.draws, **changes), fit.seed, fit.backend, Progress(False)))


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
