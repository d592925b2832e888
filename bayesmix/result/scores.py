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
        """Each row's log posterior predictive density, in the data's units."""
        record = self.record.unconditional.normalised
        return reduce_data(record, data, lambda _, values: (log_mean_density(values),))[1]

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of the training data: at the optimum for EM, and otherwise its posterior mean."""
        return criteria.log_likelihood(self.record.unconditional)

    def loo(self, *, refit: bool = False, subsample: int | None = None) -> Elpd:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling."""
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
        """The widely applicable information criterion, on the scale of elpd. `subsample` is as in `loo`."""
        return criteria.waic(self.record.unconditional, subsample)

    def stack_chains(self) -> Self:
        """A new fit, with draws resampled by the weights on the chains that predict best under LOO."""
        return type(self)(stacked.stack_chains(self.record))

    @property
    def aic(self) -> float:
        """-2 log L + 2 p. Lower is better."""
        return criteria.penalised(self.record, "aic")

    @property
    def bic(self) -> float:
        """-2 log L + p log N, where N leaves out wholly blank rows. Lower is better."""
        return criteria.penalised(self.record, "bic")

    @property
    def icl(self) -> float:
        """BIC plus twice the entropy of the assignments, which favours separate clusters. Lower is better."""
        return criteria.penalised(self.record, "icl")
