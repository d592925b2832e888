"""The methods of a fit that say how well it predicts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from bayesmix.analysis import criteria
from bayesmix.analysis.assignments import entropy
from bayesmix.analysis.criteria import Elpd
from bayesmix.analysis.stacking import stacked_loo_terms
from bayesmix.data.rows import Rows
from bayesmix.engines.importance import GOOD_K, good_k
from bayesmix.errors import ModelError, listing, warn
from bayesmix.models.mixture.target import MixtureTarget
from bayesmix.result import refits, stacked, subsampling
from bayesmix.result.component_checks import row_noun
from bayesmix.result.core import FitCore
from bayesmix.runtime.numerics import Array

_CHUNK_NUMBERS = 4_000_000


class _NotForThisEngine(ModelError, AttributeError):
    """Also an AttributeError, so that `hasattr` and tab completion work."""


class Scores(FitCore):
    def score_samples(self, data: Any = None) -> Array:
        """Each row's log posterior predictive density, in the data's units."""
        return self._normalised._reduce_data(data, lambda _, values: (criteria.log_mean_density(values),))[1]

    @property
    def _normalised(self) -> Self:
        """The fit with a density that integrates to one, where a `Uniform()` reaches further to assign rows."""
        target = self._draws.target
        if not isinstance(target, MixtureTarget):
            return self
        return replace(self, _draws=replace(self._draws, target=target.normalised()))

    def loo(self, *, refit: bool = False, subsample: int | None = None) -> Elpd:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

        refit: fit again without each row whose Pareto k is too high, and use that exact value for it.
        subsample: how many random rows to estimate it from; the result states the error of that. By default
            all rows up to 100,000, and 10,000 of a larger table. `refit` always takes all.
        """
        if refit and subsample is not None:
            warn("refit=True takes all rows, so subsample is ignored. Leave one of the two out.")
        result = self._refitted_loo if refit else self._loo(subsample)
        if len(result.doubtful):
            warn(f"LOO is unreliable {self._name_doubtful(result)}. {self._loo_remedy(result)}")
        return result

    def _name_doubtful(self, loo: Elpd) -> str:
        noun, rows = row_noun(self._binding), listing(loo.index[loo.doubtful])
        return f"for {len(loo.doubtful):,} {noun}(s) with Pareto k above {loo.good_k:.2g}, at index {rows}"

    def _loo_remedy(self, loo: Elpd) -> str:
        if np.max(np.asarray(loo.pareto_k)[loo.doubtful]) <= GOOD_K:
            return f"Fit again with {criteria.DRAWS_FOR_GOOD_K:,} draws or more, which raise that limit to {GOOD_K}."
        if self._full_data or "source_chain" in self._draws.stats:  # neither can be refitted
            return "They may be outliers. Look at them, or judge the models on data that you have held out."
        if self._draws.pareto_k > GOOD_K:
            return 'The approximation is too rough to correct. Use bm.compare(fits, "kfold"), or engine="nuts".'
        if len(loo.doubtful) > refits.MAX_REFITS:
            return 'They are too many to refit one by one. Use bm.compare(fits, "kfold").'
        return 'Pass refit=True to loo or bm.compare to leave them out exactly, or use bm.compare(fits, "kfold").'

    def _loo(self, subsample: int | None) -> Elpd:
        self._require_draws("LOO", "Use bic, aic or icl")
        rows = subsampling.choose(self, subsample)
        return self._loo_of_all if rows is None else subsampling.expand(self, rows, self._loo_of(rows, 0.0))

    @cached_property
    def _loo_of_all(self) -> Elpd:
        self._require_draws("LOO", "Use bic, aic or icl")
        return self._loo_of(self._counted, self._log_correction())

    def _loo_of(self, rows: Rows, log_correction: Array) -> Elpd:
        stats = self._draws.stats
        terms: Callable[..., tuple[Array, ...]]
        if "source_chain" in stats:
            terms = partial(stacked_loo_terms, chain=stats["source_chain"][0], draw=stats["source_draw"][0])
        else:
            terms = partial(criteria.loo_terms, log_correction=log_correction)
        results, whole = np.empty((3, len(rows))), np.flatnonzero(rows.weight >= 1)
        if len(whole):
            results[:, whole] = self._reduce(rows.take(whole), lambda _, values: terms(values), "LOO")
        # A row that counts less than once can lose only the weight that it has.
        for positions, values in self._log_likelihoods(rows, np.flatnonzero(rows.weight < 1)):
            results[:, positions] = terms(values, power=rows.weight[positions])
        results.flags.writeable = False
        limit = good_k(len(self._permutation))
        return Elpd("loo", rows.index, results[0], results[1], rows.weight, results[2], good_k=limit)

    @cached_property
    def _refitted_loo(self) -> Elpd:
        with refits.JobProgress(self._show_progress) as progress:
            return refits.mend_loo(self, progress)

    def _log_likelihoods(self, rows: Rows, positions: Array) -> Iterator[tuple[Array, Array]]:
        """Successive chunks of `positions`, with the log-likelihoods [S, B] of the rows there."""
        size = max(1, _CHUNK_NUMBERS // len(self._permutation))
        for start in range(0, len(positions), size):
            chunk = positions[start : start + size]
            yield chunk, self._reduce(rows.take(chunk), lambda _, values: (values.T,))[0].T

    def _log_correction(self) -> Array:
        """log p(theta, y) - log q(theta) for draws from an approximation q."""
        if self.engine.kind != "approximation":
            return 0.0
        totals = self._draws.stats["total_log_likelihood"].ravel()
        if np.isnan(totals).any():
            chunks = self._log_likelihoods(self._rows, np.flatnonzero(self._rows.weight))
            totals = sum(values @ self._rows.weight[positions] for positions, values in chunks)
        return totals + self._draws.stats["log_prior_ratio"].ravel()

    def waic(self, *, subsample: int | None = None) -> Elpd:
        """The widely applicable information criterion, on the scale of elpd. `subsample` is as in `loo`."""
        self._require_draws("WAIC", "Use bic, aic or icl")
        if "source_chain" in self._draws.stats:
            raise ModelError("WAIC needs draws from the posterior, and stacked chains are not that. Use loo().")
        sample = subsampling.choose(self, subsample)
        rows = sample or self._counted
        elpd, p = self._reduce(rows, lambda _, values: criteria.waic_terms(values), "WAIC")
        result = Elpd("waic", rows.index, elpd, p, rows.weight)
        return result if sample is None else subsampling.expand(self, sample, result)

    def stack_chains(self) -> Self:
        """A new fit, with draws resampled by the weights on the chains that predict best under LOO.

        It is for chains that sit in different modes. The blend is not the posterior, so it never reads as `ok`.
        """
        return stacked.stack_chains(self)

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
        """-2 log L + p log N, where N leaves out wholly blank rows. Lower is better."""
        return self._deviance + self._draws.target.n_free * float(np.log(self._counted.weight.sum()))

    @property
    def icl(self) -> float:
        """BIC plus twice the entropy of the assignments, which favours separate clusters. Lower is better."""
        bic = self.bic
        (entropies,) = self._reduce(self._rows, lambda responsibilities, _: (entropy(responsibilities[0], 0),))
        return bic + 2 * criteria.total(entropies, self._counted.weight)

    def _penalised(self, criterion: str) -> Elpd:
        """Minus half of "aic", "bic" or "icl", shared out over the rows so that differences have standard errors."""
        value, weight = getattr(self, criterion), self._counted.weight
        terms, entropies = self._reduce(
            self._rows, lambda responsibilities, values: (values[0], entropy(responsibilities[0], 0))
        )
        terms = terms - entropies if criterion == "icl" else terms
        penalty = criteria.total(terms, weight) + value / 2
        n_free = np.full(len(weight), self._draws.target.n_free / weight.sum())
        return Elpd(criterion, self._rows.index, terms - penalty / weight.sum(), n_free, weight)
