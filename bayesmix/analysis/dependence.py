"""Bivariate residuals: how far each pair of columns is from independent within the classes.

A column is cut into bins. Each class's responsibilities weight a two-way table O_k of the rows that have both columns,
and its margins give the table E_k that independence implies. For two columns of levels the classes are added up first:

    residual = sum_cells (O - E)^2 / E / degrees of freedom

That is the usual bivariate residual (Vermunt and Magidson 2005). A measurement is cut at each class's own quartiles,
and its pairs are judged class by class, so that opposite correlations don't cancel.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesmix.runtime.numerics import Array

N_QUANTILE_BINS = 4
_NEGLIGIBLE = 1e-4  # a responsibility, or an expected count
_NUMBERS_AT_ONCE = 4_000_000


class Residuals(NamedTuple):
    """Each is [D, D]."""

    pearson: Array
    deviance: Array  # which a nearly empty cell can't inflate
    df: Array
    n_rows: Array

    @property
    def residual(self) -> Array:
        return self.pearson / np.maximum(self.df, 1)


def quantile_bins(values: Array, weight: Array) -> Array:
    """Codes [N] from 0 for bins of about equal weight, with NaN for a gap. Equal values share a bin."""
    seen, codes = ~np.isnan(values), np.full(len(values), np.nan)
    _, kind = np.unique(values[seen], return_inverse=True)
    mass = np.bincount(kind, weight[seen])
    codes[seen] = np.floor(N_QUANTILE_BINS * (np.cumsum(mass) - mass / 2) / (mass.sum() * (1 + 1e-9) + 1e-300))[kind]
    return codes


def residuals(codes: list[Array], members: Array, n_bins: Array, pooled: Array) -> Residuals:
    """From each class's bins [N, D] and the rows' weights in it [K, N]. `pooled` [D] marks the columns of levels."""
    column, starts = np.repeat(np.arange(len(n_bins)), n_bins), np.cumsum(n_bins) - n_bins
    level = np.arange(len(column)) - starts[column]

    def by_pair(cells: Array) -> Array:
        return np.add.reduceat(np.add.reduceat(cells, starts, 0), starts, 1)

    def compare(observed: Array, expected: Array) -> Array:
        floored = np.maximum(expected, _NEGLIGIBLE)
        filled = np.add.reduceat(np.add.reduceat(expected, starts, 1) > _NEGLIGIBLE, starts, 0, int)
        df = np.maximum(filled - 1, 0) * np.maximum(filled.T - 1, 0)
        deviance = 2 * special.kl_div(observed, floored)
        return np.array([by_pair((observed - expected) ** 2 / floored), by_pair(deviance), df])

    by_class, totals = np.zeros(()), np.zeros((2, len(column), len(column)))
    for bins, weight in zip(codes, members, strict=True):
        observed, rows = np.zeros_like(totals[0]), np.flatnonzero(weight > _NEGLIGIBLE)
        for chunk in np.array_split(rows, 1 + len(rows) * len(column) // _NUMBERS_AT_ONCE):
            indicators = (bins[chunk][:, column] == level) * np.sqrt(weight[chunk, None]).astype(np.float32)
            observed += indicators.T @ indicators
        margins = np.add.reduceat(observed, starts, 1)[:, column]
        expected = margins * margins.T / np.maximum(by_pair(observed), 1e-300)[column][:, column]
        totals += observed, expected
        if not pooled.all():
            by_class = by_class + compare(observed, expected)
    pearson, deviance, df = np.where(pooled & pooled[:, None], compare(*totals), by_class)
    return Residuals(pearson, deviance, df, by_pair(totals[0]))


def p_values(observed: Array, simulated: Array) -> tuple[Array, Array]:
    """For each pair alone, and allowing for all pairs (Westfall and Young 1993), from [pairs] and [draws, pairs]."""
    every = np.vstack([observed, simulated])
    # The cube root of a chi-squared variate is near normal, which puts pairs with few and many cells on one scale.
    roots = np.cbrt(every)
    centre = np.median(roots, axis=0)
    standard = (roots - centre) / (np.quantile(np.abs(roots - centre), 0.75, axis=0) + 1e-12)
    alone = (every >= observed - 1e-9).mean(0)
    return alone, np.maximum(alone, (standard.max(1)[:, None] >= standard[0]).mean(0))
