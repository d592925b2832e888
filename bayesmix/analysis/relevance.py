"""How much one column tells of the classes. It reads only cells and responsibilities, and so suits every family."""

import numpy as np
from scipy import sparse
from scipy.special import entr

from bayesmix.runtime.numerics import Array

_DIGITS = 6  # of an sd, so that an exact copy leaves no rounding errors to be read
_SHIFTS = 4  # histograms with shifted edges, so that no answer hangs on where one edge falls


def information(cells: Array, responsibilities: Array, weight: Array, ordered: bool = True) -> float:
    """The mutual information, in nats a row, between the class and a column [N] with NaN for gaps.

        I(z; y) = H(z) - H(z | y), less the (bins - 1) sum_k Var(r_k) / (2 N pi_k) that chance alone gives

    `responsibilities` is [N, K]. An ordered column with many values is cut at its quantiles, which shows a difference
    in spread or shape as well as one in location. A gap tells nothing.
    """
    seen = ~np.isnan(cells) & (weight > 0)
    if not seen.any():
        return 0.0
    members, own = responsibilities[seen] * weight[seen, None], weight[seen]
    total, sizes = own.sum(), members.sum(0)
    squares = (members * responsibilities[seen]).sum(0)
    by_chance = (squares / np.maximum(sizes, 1e-300) - sizes / total).sum() / (2 * total)

    def within(bins: Array) -> float:
        counts = sparse.csr_array((np.ones(len(bins)), (bins, np.arange(len(bins))))) @ members
        margin = counts.sum(1)
        mutual = entr(sizes / total).sum() + entr(margin / total).sum() - entr(counts / total).sum()
        return mutual - (np.count_nonzero(margin) - 1) * by_chance

    mean = np.mean([within(bins) for bins in _binnings(cells[seen], own, ordered)])
    return max(float(mean), 0.0) * float(total / weight.sum())


def without_echoes(cells: Array, earlier: Array, responsibilities: Array, weight: Array) -> Array:
    """A column [N] less its regression, within the classes, on those of the `earlier` columns [N, J] that it follows.

    A column that is another plus noise then has nothing left to say of the class. One that is independent of the
    others within each class stays as it is. This is the step-down analysis of Roy and Bargmann (1958).
    """
    both = np.column_stack([cells, earlier])
    seen, members = ~np.isnan(both), responsibilities * weight[:, None]
    both = both - np.nanmean(both, 0)
    means = members.T @ np.nan_to_num(both) / np.maximum(members.T @ seen, 1e-300)
    filled = np.where(seen, both, responsibilities @ means)
    means = members.T @ filled / np.maximum(members.sum(0), 1e-300)[:, None]
    within = (filled.T * weight) @ filled - (means.T * members.sum(0)) @ means
    sd, n_rows = np.sqrt(np.maximum(np.diag(within), 1e-300)), weight @ seen[:, 0]
    corr = within / sd / sd[:, None]
    followed = 1 + np.flatnonzero(n_rows * corr[0, 1:] ** 2 > 2 * np.log(max(n_rows, 2)))
    slopes = np.linalg.lstsq(corr[np.ix_(followed, followed)], corr[followed, 0], rcond=1e-8)[0]
    left = both[:, 0] / sd[0] - filled[:, followed] / sd[followed] @ slopes
    return left.round(_DIGITS)


def class_entropy(responsibilities: Array, weight: Array) -> float:
    """H(z) in nats, which bounds any column's information."""
    return float(entr(weight @ responsibilities / weight.sum()).sum())


def _binnings(cells: Array, weight: Array, ordered: bool) -> list[Array]:
    values, codes = np.unique(cells, return_inverse=True)
    n_bins = int(np.ceil(2 * weight.sum() ** (1 / 3)))  # Rice's rule
    if not ordered or len(values) <= n_bins:
        return [codes]
    shares = np.bincount(codes, weight) / weight.sum()
    quantile = (np.cumsum(shares) - shares / 2)[codes]
    return [(quantile * n_bins + shift / _SHIFTS).astype(int) for shift in range(_SHIFTS)]
