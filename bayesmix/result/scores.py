"""The methods of a fit that say how well it predicts."""

from functools import cached_property
from typing import Any

import numpy as np

from bayesmix.analysis import criteria
from bayesmix.analysis.assignments import entropy
from bayesmix.analysis.criteria import Elpd
from bayesmix.errors import ModelError, listing, warn
from bayesmix.importance import GOOD_K
from bayesmix.numerics import Array
from bayesmix.result.core import FitCore


class _NotForThisEngine(ModelError, AttributeError):
    """Also an AttributeError, so that `hasattr` and tab completion work."""


class Scores(FitCore):
    def score_samples(self, data: Any = None) -> Array:
        """Each row's log posterior predictive density, in the data's units."""
        return self._reduce(self._read(data), lambda _, values: (criteria.log_mean_density(values),))[0]

    def loo(self) -> Elpd:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling."""
        result = self._loo
        if len(result.doubtful):
            warn(
                f"LOO is unreliable for {len(result.doubtful):,} row(s) with Pareto k above {GOOD_K}: "
                f"{listing(self._rows.index[result.doubtful])}."
            )
        return result

    @cached_property
    def _loo(self) -> Elpd:
        self._require_draws("LOO", "Use bic, aic or icl")
        correction = self._log_correction()
        elpd, p, pareto_k = self._reduce(self._rows, lambda _, values: criteria.loo_terms(values, correction), "LOO")
        return Elpd("loo", elpd, p, self._rows.weight, pareto_k)

    def _log_correction(self) -> Array:
        """log p(theta, y) - log q(theta) for draws from an approximation q."""
        if self.engine.kind != "approximation":
            return 0.0
        totals = self._draws.stats["total_log_likelihood"].ravel()
        if np.isnan(totals).any():
            totals = np.zeros(len(totals))
            for positions in np.array_split(np.arange(len(self._rows)), 1 + len(self._rows) * len(totals) // 10**7):
                chunk = self._rows.take(positions)
                totals += chunk.weight @ self._reduce(chunk, lambda _, values: (values.T,))[0]
        return totals + self._draws.stats["log_prior_ratio"].ravel()

    def waic(self) -> Elpd:
        """The widely applicable information criterion, on the scale of elpd."""
        self._require_draws("WAIC", "Use bic, aic or icl")
        elpd, p = self._reduce(self._rows, lambda _, values: criteria.waic_terms(values), "WAIC")
        return Elpd("waic", elpd, p, self._rows.weight)

    @property
    def _deviance(self) -> float:
        if self.engine.kind != "point":
            raise _NotForThisEngine('aic, bic and icl are for fits by engine="em". Use loo() or waic() for this one.')
        return -2 * float(self._draws.stats["total_log_likelihood"][0, 0])

    @property
    def aic(self) -> float:
        """-2 log L + 2 p. Lower is better."""
        return self._deviance + 2 * self._draws.target.n_free

    @property
    def bic(self) -> float:
        """-2 log L + p log N. Lower is better."""
        return self._deviance + self._draws.target.n_free * float(np.log(self._rows.weight.sum()))

    @property
    def icl(self) -> float:
        """BIC plus twice the entropy of the assignments, which favours separate clusters. Lower is better."""
        bic = self.bic
        (entropies,) = self._reduce(self._rows, lambda shares, _: (entropy(shares[0], 0),))
        return bic + 2 * criteria.total(entropies, self._rows.weight)
