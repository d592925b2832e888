"""How sure each row's assignment is, and why."""

import numpy as np

from bayesmix.runtime.numerics import Array, interval_ends

COLUMNS = ("component", "probability", "lower", "upper", "entropy", "overlap", "parameter_uncertainty")


def entropy(responsibilities: Array, axis: int) -> Array:
    """In nats."""
    return 0.0 - (responsibilities * np.log(np.maximum(responsibilities, 1e-300))).sum(axis)


def assess(responsibilities: Array, prob: float) -> tuple[Array, ...]:
    """One array [N] for each of COLUMNS, from responsibilities [S, K, N].

        H(mean_s r_s) = mean_s H(r_s) + I(z; theta)

    The first term on the right is the overlap of the components, which remains however well the
    parameters are known. The second shrinks to zero with more data.
    """
    mean = responsibilities.mean(0)
    component, rows = mean.argmax(0), np.arange(mean.shape[1])
    lower, upper = np.quantile(responsibilities.transpose(2, 1, 0)[rows, component], interval_ends(prob), axis=1)
    total = entropy(mean, 0)
    overlap = np.minimum(entropy(responsibilities, 1).mean(0), total)
    return component, mean[component, rows], lower, upper, total, overlap, total - overlap
