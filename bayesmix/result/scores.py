"""The methods of a fit that say how well it predicts."""

from typing import Any, Self

from numpy.typing import NDArray

from bayesmix.analysis.criteria import Elpd, log_mean_density
from bayesmix.errors import warn
from bayesmix.result import criteria, stacked
from bayesmix.result.base import HasRecord
from bayesmix.result.reading import reduce_data
from bayesmix.result.refits import JobProgress


class Scores(HasRecord):
    """None of these depends on labels, so with K unknown they use all draws."""

    def score_samples(self, data: Any = None) -> NDArray[Any]:
        """Each row's log posterior predictive density, in the data's units.

        Parameters
        ----------
        data : table, optional
            New rows, with the training columns. By default the training rows.

        Returns
        -------
        array
            [rows].

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> round(float(fit.score_samples().sum()))
        -1130
        """
        record = self.record.unconditional.normalised
        return reduce_data(record, data, lambda _, values: (log_mean_density(values),))[1]

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the training data: at the optimum for EM, and otherwise its posterior mean.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> round(fit.log_likelihood)
        -1130
        """
        return criteria.log_likelihood(self.record.unconditional)

    def loo(self, *, refit: bool = False, subsample: int | None = None) -> Elpd:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

        Parameters
        ----------
        refit : bool, default False
            Fit again without each row whose Pareto k is too high.
        subsample : int, optional
            Estimate the total from this many rows, and report the error that this leaves as `subsampling_se`.

        Returns
        -------
        Elpd
            The expected log predictive density `elpd`, its `se`, the effective number of parameters `p`, and each row's
            term `elpd_i`. Also each row's `pareto_k`.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> round(fit.loo().elpd, -1)
        -1140.0
        """
        record = self.record.unconditional
        if refit and subsample is not None:
            warn("refit=True takes all rows, so subsample is ignored. Leave one of the two out.")
        if refit:
            with JobProgress(record.show_progress) as progress:
                result = criteria.refitted_loo(record, progress)
        else:
            result = criteria.loo(record, subsample)
        if len(result.doubtful):
            warn(f"LOO is unreliable {criteria.why_unreliable(record, result)}")
        return result

    def waic(self, *, subsample: int | None = None) -> Elpd:
        """The widely applicable information criterion, on the scale of elpd.

        Parameters
        ----------
        subsample : int, optional
            Estimate the total from this many rows, and report the error that this leaves as `subsampling_se`.

        Returns
        -------
        Elpd
            The expected log predictive density `elpd`, its `se`, the effective number of parameters `p`, and each row's
            term `elpd_i`.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> round(fit.waic().elpd, -1)
        -1140.0
        """
        return criteria.waic(self.record.unconditional, subsample)

    def stack_chains(self) -> Self:
        """Weight the chains by how well they predict under LOO. It is for chains that sit in different modes.

        Returns
        -------
        Fit
            A new fit, with one chain of draws resampled by those weights.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.stack_chains().posterior.sizes["chain"]
        1
        """
        return type(self)(stacked.stack_chains(self.record))

    @property
    def aic(self) -> float:
        """Akaike's criterion for a fit by EM: -2 log L + 2 p. Lower is better.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> round(fit.aic)
        2283
        """
        return criteria.penalised(self.record, "aic")

    @property
    def bic(self) -> float:
        """The Bayesian information criterion for a fit by EM: -2 log L + p log N. Lower is better.

        N leaves out wholly blank rows.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> round(fit.bic)
        2322
        """
        return criteria.penalised(self.record, "bic")

    @property
    def icl(self) -> float:
        """The integrated completed likelihood for a fit by EM. Lower is better.

        It is BIC plus twice the entropy of the assignments, and so favours separate clusters.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> round(fit.icl)
        2324
        """
        return criteria.penalised(self.record, "icl")
