"""Families whose log density is one matrix product: eta @ T(y) - A + h(y)."""

from abc import abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from bayesmix.density.blocks import round_up
from bayesmix.families.base import Family
from bayesmix.runtime.numerics import Array, Matrix, Params, Tensor, Tree


class Natural(NamedTuple):
    """Natural parameters `eta` [statistics], and each column's term `constant` = -A [D].

    As a gradient, `eta` holds the statistics' totals and `constant` each column's count of observed cells.
    """

    eta: Tensor
    constant: Tensor


class SparseStatistics(NamedTuple):
    """The filled entries of T [statistics, B]."""

    statistic: Tensor
    row: Tensor
    value: Tensor

    @classmethod
    def of(cls, matrix: Any) -> "SparseStatistics":
        entries = matrix.tocoo()
        padding = (0, round_up(entries.nnz + 1) - entries.nnz)
        return cls(*(np.pad(part, padding) for part in (entries.col, entries.row, entries.data)))


class ExponentialFamily(Family):
    """Independent columns, each with statistics T(y) that are computed once."""

    @abstractmethod
    def coefficients(self, params: Params) -> Natural:
        """`eta` is in the order of `statistics`."""

    def statistics(self, y: Array) -> list[Array]:
        """Each statistic of the cells y [B, D], in NumPy."""
        return [y]

    def log_base(self, y: Array) -> Array:
        """h(y) for each cell, in NumPy."""
        return np.zeros_like(y)

    def features(self, y: Matrix, gaps: bool) -> Tree:
        if sparse.issparse(y):
            base = sparse.csr_array((self.log_base(y.data), y.indices, y.indptr), y.shape)
            return SparseStatistics.of(y), None, base.sum(1)
        if not gaps:
            return np.concatenate(self.statistics(y), 1).T, None, self.log_base(y).sum(1)
        observed = ~np.isnan(y)
        y = np.where(observed, y, self.domain.stand_in)
        statistics = np.concatenate([statistic * observed for statistic in self.statistics(y)], 1)
        return statistics.T, observed.T.astype(float), (self.log_base(y) * observed).sum(1)

    def log_density(self, kernel: Natural, features: Tree) -> Tensor:
        statistics, observed, log_base = features
        constant = kernel.constant.sum() if observed is None else kernel.constant @ observed
        return product(kernel.eta, statistics, len(log_base)) + constant + log_base


def product(eta: Tensor, statistics: Tensor | SparseStatistics, n_rows: int) -> Tensor:
    """eta @ T, which is [B]."""
    if isinstance(statistics, SparseStatistics):
        return jax.ops.segment_sum(jnp.take(eta, statistics.statistic) * statistics.value, statistics.row, n_rows)
    return eta @ statistics


def sketch(matrix: Array, size: int = 32) -> Array:
    """Rows of a sparse matrix as directions in its leading singular subspace."""
    basis = np.random.default_rng(0).normal(size=(matrix.shape[1], size))
    for _ in range(3):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
    points = matrix @ basis
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
