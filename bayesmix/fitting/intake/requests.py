"""What was asked for and can't be had: options that the engine ignores, and more classes than the data identifies."""

from collections.abc import Iterator
from typing import Any

from bayesmix.analysis.diagnostics import Finding
from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.density.base import Binding
from bayesmix.engines.base import Engine
from bayesmix.engines.em import EM
from bayesmix.engines.gibbs import Gibbs
from bayesmix.errors import ModelError, listing
from bayesmix.families.regression import Regression
from bayesmix.models.mixture.binding import MixtureBinding


def doubts_about_requests(model: Any, binding: Binding, rows: Rows, engine: Engine) -> Iterator[Finding]:
    """Also refuses to draw from a posterior that has no parameters."""
    if not binding.target.size and not isinstance(engine, EM):
        raise ModelError('This model has nothing to estimate, and so no posterior. engine="em" gives its likelihood.')
    yield from _identification(binding, rows)
    if isinstance(engine, EM) and not engine.map and not binding.target.smooth:
        yield Finding(
            "ignored",
            "EM maximises the likelihood, and ignores shrink=True. Use engine=bm.EM(map=True) for the posterior mode "
            'or engine="gibbs" for the posterior, or leave it out.',
        )
    if isinstance(engine, EM) and not engine.map and (priors := _given_priors(model, binding)):
        yield Finding(
            "ignored",
            f"EM maximises the likelihood, and ignores {' and '.join(priors)}. Use engine=bm.EM(map=True) for the "
            'posterior mode or engine="nuts" for the posterior, or leave the priors out.',
        )
    if isinstance(engine, Gibbs) and engine.start_clusters is not None and not binding.target.unknown_k:
        yield Finding("ignored", 'Gibbs ignores start_clusters when K is fixed. Leave it out, or use Mixture("auto").')


def _given_priors(model: Any, binding: Binding) -> list[str]:
    """A user's program must state priors, so there they are no request."""
    if not isinstance(binding, MixtureBinding):
        return []
    families = [choice.family for choice in binding.choices]
    families += [family.family for family in families if isinstance(family, Regression)]
    names = dict.fromkeys(name for family in families for name in family.priors)
    given = [f"the priors for {listing(names)}"] if names else []
    weights = model.weights
    return (
        given if weights is None or weights == weights.default else [*given, f"the prior on the weights, {weights!r}"]
    )


def _identification(binding: Binding, rows: Rows) -> Iterator[Finding]:
    target = binding.target
    free_labels = any(len(group) > 1 for group in target.exchangeable) or (rows.label == UNLABELLED).all()
    if target.n_free > binding.n_cells - 1 and free_labels and not (target.unknown_k or target.sparse):
        yield Finding(
            "unidentified",
            f"The data can't identify this model: it has {target.n_free} parameters, and the table of possible answers "
            f"has {binding.n_cells - 1:.0f} degree(s) of freedom, however many rows there are. Predictions hold, but "
            "the components are arbitrary. Use fewer components or more columns.",
        )
