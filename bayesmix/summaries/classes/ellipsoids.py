"""The centres and scale matrices of the components that have them, such as Gaussians and t's."""

from collections.abc import Sequence

import numpy as np

from bayesmix.data.domains import REAL
from bayesmix.models.binding import Observed
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array, Params


def ellipsoids(record: Record, reported: Params, columns: Sequence[Observed]) -> tuple[Array, Array]:
    """Centres [S, K, d] and matrices [S, K, d, d] of reported draws. A centre is NaN for any other family."""
    shape = len(next(iter(reported.values()))), record.n_components, len(columns)
    centres, matrices = np.full(shape, np.nan), np.zeros((*shape, len(columns)))
    for part in record.parts:
        sides = [side for side, column in enumerate(columns) if column.modelled and column.position in part.columns]
        own = part.own(reported)
        if not sides or part.family.domain != REAL or "mu" not in own or not {"sigma", "cov"} & own.keys():
            continue
        places = [list(part.columns).index(columns[side].position) for side in sides]
        if "cov" in own:
            matrix = own["cov"][..., places, :][..., places]
        else:
            loadings = own["loadings"][..., places, :] if "loadings" in own else np.zeros((len(places), 0))
            matrix = np.where(np.eye(len(places)), own["sigma"][..., places, None] ** 2, loadings @ loadings.mT)
        centres[np.ix_(range(shape[0]), part.components, sides)] = own["mu"][..., places]
        matrices[np.ix_(range(shape[0]), part.components, sides, sides)] = matrix
    return centres, matrices
