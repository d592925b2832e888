"""New rows from the posterior predictive distribution."""

import jax
import numpy as np

from bayesmix.analysis.scoring import Scorer
from bayesmix.backends import traced
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.engines.base import as_key, random_key
from bayesmix.runtime.numerics import Array, Params

_MAX_DRAWS = 256


@traced
def _draw_rows(target: Target, keys: Array, params: Params, fields: Params) -> tuple[Array, Params]:
    return jax.vmap(lambda key, *draw: target.draw_rows(as_key(key), *draw))(keys, params, fields)


def draw_rows(scorer: Scorer, like: Rows, rng: np.random.Generator) -> tuple[Array, Params]:
    """A relabelled z and new observations for each row of `like`, whose covariates are kept."""
    n_rows, n_draws = len(like), min(len(like), len(scorer.permutation), _MAX_DRAWS)
    draws = rng.choice(len(scorer.permutation), n_draws, replace=False)
    slots = np.resize(np.arange(n_rows), (-(-n_rows // n_draws), n_draws)).T
    params = {name: values[draws] for name, values in scorer.params.items()}
    fields = {name: _dense(field)[slots] for name, field in like.fields.items()}
    z, drawn = _draw_rows(scorer.target, random_key(rng, n_draws), params, fields)
    z = np.take_along_axis(np.argsort(scorer.permutation[draws], axis=1), z, 1)

    def by_row(values: Array) -> Array:
        return values.swapaxes(0, 1).reshape(-1, *values.shape[2:])[:n_rows]

    return by_row(z), {name: by_row(values) for name, values in drawn.items()}


def _dense(field: Array) -> Array:
    return field.toarray() if hasattr(field, "toarray") else field
