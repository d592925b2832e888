"""The result that users hold. Each method hands the record to a summary. `glossary` has the common arguments."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesmix import report
from bayesmix.analysis.criteria import Elpd, log_mean_density
from bayesmix.analysis.partition import Partition
from bayesmix.engines.base import Engine
from bayesmix.errors import ModelError, require_count, warn
from bayesmix.findings.diagnostics import Diagnostics
from bayesmix.glossary import public_methods
from bayesmix.models.specs import Model
from bayesmix.record.reading import read_rows, reduce_data
from bayesmix.record.record import Record
from bayesmix.resampling import simulate
from bayesmix.result import modes
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.progress import JobProgress
from bayesmix.summaries.classes import (
    accuracy,
    assignments,
    clusters,
    dependence,
    memberships,
    profiles,
    separation,
    transitions,
)
from bayesmix.summaries.classes.classification import Classification, classification
from bayesmix.summaries.criteria import criteria, stacked
from bayesmix.summaries.criteria.evidence import Evidence, evidence
from bayesmix.summaries.criteria.goodness import GoodnessOfFit, goodness_of_fit
from bayesmix.summaries.imputation import impute
from bayesmix.summaries.outcomes import distal, predictors
from bayesmix.summaries.outcomes.distal import Distal
from bayesmix.summaries.parameters import arviz_groups, display
from bayesmix.summaries.parameters.sensitivity import sensitivity
from bayesmix.summaries.parameters.summary import summary
from bayesmix.summaries.regression import regressions, survival
from bayesmix.text import listing, render

if TYPE_CHECKING:
    import xarray as xr


@public_methods
@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """The result of `bm.fit`: the relabelled posterior, its diagnostics, and all that follows from it.

    Print it for an overview. After EM, intervals come from the curvature, and are NaN at a boundary.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
    >>> fit.diagnostics.ok, np.bincount(fit.predict())
    (True, array([175,  97]))
    """

    record: Record

    # What was fitted

    @property
    def model(self) -> Model:
        """The model that was fitted.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.model
        Mixture(2)
        """
        return self.record.model

    @property
    def engine(self) -> Engine:
        """The engine that ran, with its options.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.engine
        EM(...)
        """
        return self.record.engine

    @property
    def seed(self) -> int:
        """The seed that the engine was given.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.seed
        0
        """
        return self.record.seed

    @property
    def backend(self) -> str:
        """What ran the engine: "native" for the C++ core, or "xla".

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.backend in ("native", "xla")
        True
        """
        return self.record.backend

    @property
    def diagnostics(self) -> Diagnostics:
        """Whether the fit can be trusted, and if not, why.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.diagnostics.ok
        True
        """
        return self.record.diagnostics

    # The parameters

    @property
    def posterior(self) -> "xr.Dataset":
        """Relabelled draws in the data's units. Like components are ordered by falling weight.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.posterior["mu"].dims
        ('chain', 'draw', 'component', 'feature')
        """
        return self.record.posterior.copy()

    def summary(self, var_names: Any = None, *, prob: float = 0.89, rows: Any = None) -> pd.DataFrame:
        """A table of the parameters, laid out as ArviZ's.

        Parameters
        ----------
        var_names : str or list, optional
            Which variables. By default all.
        rows : positions, slice or mask, optional
            Summarise these rows' responsibilities instead.

        Returns
        -------
        DataFrame
            A row for each entry, unrounded: the mean, sd and interval, and for chains the ESS and R-hat. After EM, `sd`
            is the standard error from the curvature, and is NaN at a boundary and for what the data can't identify.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.summary("pi")["mean"].round(2).tolist()
        [0.64, 0.36]
        """
        return summary(self.record, var_names, prob, rows)

    @cached_property
    def idata(self) -> Any:
        """The fit as the installed ArviZ wants it, with the log-likelihood of each row after summing out z.

        ArviZ knows nothing of row weights, so a row with a whole-number weight is written out that many times.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.idata["posterior"]["pi"].shape
        (4, 1000, 2)
        """
        return arviz_groups.idata(self.record)

    def predictive_idata(self, data: Any = None, *, thin: int = 1, seed: int = 0) -> Any:
        """`idata` with `observed_data` and `posterior_predictive`, for `az.loo_pit` and ArviZ's predictive plots.

        Those groups and `log_likelihood` have a variable for each modelled column, without its gaps and with
        levels as codes. A cell has the log-likelihood of its whole row or subject, since that is what LOO leaves out.

        Parameters
        ----------
        data : table, optional
            Draw at these covariates instead. It may lack the modelled columns, and there is no `log_likelihood`.
        thin : int, default 1
            Keep every `thin`-th draw of each chain.

        Returns
        -------
        InferenceData or DataTree
            Whichever the installed ArviZ takes.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.predictive_idata(thin=10)["posterior_predictive"]["waiting"].shape
        (4, 100, 272)
        """
        require_count("thin", thin)
        return arviz_groups.predictive_idata(self.record, data, thin, np.random.default_rng(seed))

    def sensitivity(self) -> pd.DataFrame:
        """How far each parameter's posterior moves when the prior or the likelihood is raised to a power near 1.

        The figures are ArviZ's, and it takes 0.05 or more for sensitive. Only priors that read no other parameter are
        scaled, since those below them are part of the model.

        Returns
        -------
        DataFrame
            A row for each entry that can vary, with `prior`, `likelihood` and `diagnosis`. One that is sensitive to
            both may have a prior in conflict with the data, and one that is sensitive to the prior alone rests on it.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> bool(fit.sensitivity().loc["mu[0, waiting]", "prior"] < 0.05)
        True
        """
        return sensitivity(self.record)

    def __repr__(self) -> str:
        return render(display.as_text(self.record))

    def _repr_html_(self) -> str:
        return display.as_html(self.record)

    # The rows' components

    def predict_proba(self, data: Any = None) -> Array:
        """Each row's probability of each component, P(z_n = k | y), averaged over the posterior.

        Returns
        -------
        array
            [rows, components].

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.predict_proba()[:2].round(2)
        array([[1., 0.],
               [0., 1.]])
        """
        return assignments.predict_proba(self.record, data)

    def predict(self, data: Any = None) -> Array:
        """Each row's most probable component.

        Returns
        -------
        array
            [rows], of component numbers, or of class names if the fit had labels.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.predict(pd.DataFrame({"eruptions": [4.5, 2.0], "waiting": [80, 50]}))
        array([0, 1])
        """
        return assignments.predict(self.record, data)

    def responsibilities(self, data: Any = None, rows: Any = None) -> "xr.DataArray":
        """Each row's probability of each component, P(z_n = k | y_n, theta), in every draw.

        Returns
        -------
        xarray.DataArray
            With dims chain, draw, row and component.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.responsibilities(rows=[0, 23]).shape
        (4, 1000, 2, 2)
        """
        return assignments.responsibilities(self.record, data, rows)

    def assignments(self, data: Any = None, prob: float = 0.89, *, units: bool = False) -> pd.DataFrame:
        """Each row's component, and how sure it is.

        Parameters
        ----------
        units : bool, default False
            Under `Nested`, give each unit's `unit_class` in place of each row's component.

        Returns
        -------
        DataFrame
            The component, its probability with a credible interval, and the entropy in nats. That is the sum of
            `overlap`, which more data won't remove, and `parameter_uncertainty`, which it will.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.assignments().nlargest(1, "entropy").index.tolist()
        [243]
        """
        return assignments.assignments(self.record, data, prob, units=units)

    def draw_assignments(self, n: int, data: Any = None, *, seed: int = 0) -> Array:
        """Joint draws of every row's z from the posterior, each under its own draw of the parameters.

        Use them to carry the doubt about the classes into any function of them. A row has one z, whatever its weight.

        Parameters
        ----------
        n : int
            How many draws.

        Returns
        -------
        array
            [n, rows], of component numbers, or of class names if the fit had labels.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> round((fit.draw_assignments(1000) == 1).sum(1).mean())
        97
        """
        require_count("n", n)
        return memberships.draw_assignments(self.record, n, data, np.random.default_rng(seed))

    def coclustering(self, rows: Any = None) -> pd.DataFrame:
        """The probability that two training rows share a component. Labels play no part.

        P(z_i = z_j | y) = mean_s sum_k r_sik r_sjk, for responsibilities r.

        Returns
        -------
        DataFrame
            [rows, rows].

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.coclustering([0, 1, 2]).round(2).iloc[0].tolist()
        [1.0, 0.0, 1.0]
        """
        chosen = read_rows(self.record, None, rows)
        return pd.DataFrame(
            memberships.together(self.record.unconditional, chosen), chosen.index, chosen.index, copy=False
        )

    def partition(self, rows: Any = None, prob: float = 0.95) -> Partition:
        """The partition of the training rows with the least expected variation of information, and its credible ball.

        Unlike `predict`, it needs no relabelling, and it merges components that the data doesn't tell apart.

        Parameters
        ----------
        prob : float, default 0.95
            The mass of the credible ball.

        Returns
        -------
        Partition
            `labels` numbers the clusters from 0. `radius` is the ball's, and `coarsest`, `finest` and `farthest` are
            partitions on its edge.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> np.bincount(fit.partition().labels)
        array([175,  97])
        """
        return memberships.partition(self.record.unconditional, rows, prob)

    def n_clusters(self, *, prior: bool = False, occupied: bool = True) -> pd.Series:
        """The posterior probability of each number of components that hold at least one row.

        Parameters
        ----------
        prior : bool, default False
            Give the prior for as many rows instead.
        occupied : bool, default True
            If False, count empty components too. That is K itself, unknown only in `Mixture("auto")`.

        Returns
        -------
        Series
            Probabilities, indexed by the number.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), progress=False)
        >>> fit.n_clusters().round(2).to_dict()
        {1: 0.0, 2: 1.0}
        """
        return memberships.n_clusters(self.record, prior, occupied)

    def merge(self, n_clusters: int | None = None, data: Any = None) -> clusters.Clusters:
        """Join components into clusters. A cluster that is skewed or curved takes several components.

        Components are one cluster unless the density of the measurements falls between them to half that of the lower
        peak. Classes that differ in discrete columns stay apart.

        Parameters
        ----------
        n_clusters : int, optional
            How many clusters to leave. By default the number is proposed.
        data : table, optional
            New rows to assign to the clusters. By default the training rows.

        Returns
        -------
        Clusters
            Their number and its posterior, the `members` of each, their `summary()`, and the rows' `assignments()`.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(3), bm.datasets.faithful(), "em", progress=False)
        >>> fit.merge().n_clusters
        2
        """
        return clusters.merge(self.record, n_clusters, data)

    # The classes

    def classification(self, *, prob: float = 0.89) -> Classification:
        """The classes' sizes, and how often a row would be assigned to the wrong one.

        Returns
        -------
        Classification
            `entropy`, `sizes`, `mean_probabilities`, `errors`, and the rows' BCH `weights`.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.classification().sizes["assigned"].tolist()
        [175, 97]
        """
        return classification(self.record, prob)

    def profiles(self, *, means: bool = False, prob: float = 0.89) -> pd.DataFrame:
        """Each class's mean of each number and probability of each answer, in the table's order.

        Parameters
        ----------
        means : bool, default False
            Give an item with ordered levels one line, its mean. Levels that are not numbers count 1, 2, ...

        Returns
        -------
        DataFrame
            A line for each `item` and `level`; a regression has one for each term. `table[k]` has the `mean`, `lower`
            and `upper` for component k. Where items are `varying`, the index leads with the known group.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.profiles()[0].loc["waiting"].round().to_numpy()
        array([[80., 79., 81.]])
        """
        return profiles.table(self.record, means, prob)

    def relevance(self, *, alone: bool = False) -> pd.Series:
        """How much each column separates the classes: the share of the doubt about a row's class that it removes.

        That is I(z; y_d) / H(z), from 0 for a column that is alike in all classes to 1 for one that decides the class.
        A measurement gets no credit for what it only echoes of a more relevant one, as a noisy copy of it would.

        Parameters
        ----------
        alone : bool, default False
            Judge each column by itself, so that a copy is as relevant as its original.

        Returns
        -------
        Series
            Indexed by column, highest first.

        Examples
        --------
        >>> geyser = bm.datasets.faithful().assign(noise=np.random.default_rng(0).normal(size=272))
        >>> bm.fit(bm.Mixture(2), geyser, "em", progress=False).relevance().index.tolist()
        ['eruptions', 'waiting', 'noise']
        """
        return separation.relevance(self.record, alone)

    def local_dependence(self, bootstrap: int = 199) -> pd.DataFrame:
        """The bivariate residual of each pair of columns that the model holds independent within a class.

        A residual is Pearson's chi-squared of the pair's table against the model's, over its degrees of freedom.
        Measurements are cut at each class's quartiles. Each column is also paired with the known groups, the class
        predictors and the waves, to show an item that differs with those within a class.

        Parameters
        ----------
        bootstrap : int, default 199
            How many tables to simulate and fit again, with the gaps of the real one. With 0 there are no p-values.

        Returns
        -------
        DataFrame
            The worst pair first: `first`, `second`, `residual`, its `p`, and `p_adjusted`, which allows for having
            looked at every pair.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2, bm.Gaussian("diag")), bm.datasets.faithful(), "em", progress=False)
        >>> fit.local_dependence(19).round(1)
               first   second  residual    p  p_adjusted
        0  eruptions  waiting       1.9  0.0         0.0
        """
        return dependence.table(self.record, bootstrap)

    def goodness_of_fit(self, bootstrap: int | None = None) -> GoodnessOfFit:
        """Test a model of categorical items against the table of the complete rows' patterns of answers.

        Parameters
        ----------
        bootstrap : int, optional
            How many tables to simulate for the p-values. By default 199 if the chi-squared distribution does not hold,
            as when the table is sparse, and otherwise none. Under a posterior the p-value is then a predictive one.

        Returns
        -------
        GoodnessOfFit
            `g2`, `x2`, `df`, `p`, `p_x2`, and the observed and expected count of each of the `patterns`.

        Examples
        --------
        >>> birds = bm.datasets.penguins()[["sex", "island"]].dropna()
        >>> test = bm.fit(bm.Mixture(1, bm.Categorical()), birds, "em", progress=False).goodness_of_fit()
        >>> round(test.x2, 2), test.df, round(test.p, 2)
        (0.06, 2, 0.97)
        """
        return goodness_of_fit(self.record, bootstrap)

    def accuracy(self, diseased: Any = None, *, prob: float = 0.89) -> pd.DataFrame:
        """Read the yes/no columns as diagnostic tests: the prevalence, and each test's accuracy.

        Parameters
        ----------
        diseased : component, optional
            The class that has the condition. By default, in each draw, the one with most positive results.

        Returns
        -------
        DataFrame
            For each `test`, its "sensitivity", "specificity", and positive and negative predictive values, "ppv" and
            "npv". Each `measure` has a `mean`, `sd`, `lower` and `upper`, and says whether it was `fixed`.

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> tests = pd.DataFrame(rng.random((4000, 3)) < np.repeat([[0.9], [0.2]], [1000, 3000], 0), columns=[*"abc"])
        >>> bm.fit(bm.Mixture(2), tests, "em", progress=False).accuracy().loc["a", "mean"].round(1).to_dict()
        {'sensitivity': 0.9, 'specificity': 0.8, 'ppv': 0.6, 'npv': 1.0}
        """
        return accuracy.accuracy(self.record, diseased, prob)

    def rename(self, names: Any) -> Self:
        """The same fit with names for its classes, which its tables, figures and saved file then use.

        Parameters
        ----------
        names : list or dict
            A name for each class in order, or a dict from some classes' present names to their new ones.

        Returns
        -------
        Fit
            A new fit. This one is unchanged.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.rename(["long", "short"]).predict()[:2].tolist()
        ['long', 'short']
        """
        return type(self)(self.record.with_classes(_new_names(self.record.classes, names)))

    # Covariates and outcomes

    def predict_response(
        self,
        data: Any = None,
        *,
        along: str | None = None,
        at: Mapping[str, Any] | None = None,
        by_component: bool = False,
        prob: float = 0.89,
        response: str | None = None,
    ) -> pd.DataFrame:
        """Predict a regression's response.

        Components are weighted by their probability given a row's other columns; its own response is not
        used and may be absent. With groups, all that `data` holds of the subject is used, so rows with a
        blank response are forecasts for that subject. Without the groups column, each row is a new subject.

        With random effects, a forecast follows the subject's own line, and a training subject of whom `data` holds
        no measurement brings its own. A censored response is predicted as it would be recorded, within its bounds.

        Parameters
        ----------
        by_component : bool, default False
            Give a table for each component that has a regression, as `table[component]`. It describes a new
            subject of that class.

        Returns
        -------
        DataFrame
            The `mean`, from `mean_lower` to `mean_upper`, and a new value's `lower` and `upper`. For a subject with
            random effects, the band is for its own line.

        Examples
        --------
        >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
        >>> fit = bm.fit(bm.Mixture(1, bm.Regression("body_mass_g ~ flipper_length_mm")), birds, progress=False)
        >>> fit.predict_response(pd.DataFrame({"flipper_length_mm": [201]}))["mean"].round(-2).tolist()
        [4200.0]
        """
        return regressions.predict_response(self.record, data, along, at, by_component, prob, response)

    def random_effects(self, data: Any = None, *, prob: float = 0.89, response: str | None = None) -> pd.DataFrame:
        """How far each subject's own coefficients lie from those of its class.

        They are averaged over the subject's possible classes, and over the posterior. After EM they are conditional
        on the estimates.

        Parameters
        ----------
        data : table, optional
            The measurements of any subjects, old or new. By default the training rows.

        Returns
        -------
        DataFrame
            A row for each subject. `table[term]` has the `mean`, `sd`, `lower` and `upper`.

        Examples
        --------
        >>> visits = pd.DataFrame({"id": np.repeat(["a", "b", "c"], 20), "t": np.tile(range(20), 3)})
        >>> visits["y"] = np.random.default_rng(0).normal(np.repeat([-5, 0, 5], 20) + visits["t"], 0.5)
        >>> fit = bm.fit(bm.Mixture(1, bm.Regression("y ~ t + (1 | id)")), visits, "em", progress=False)
        >>> fit.random_effects()["Intercept"]["mean"].round().astype(int).to_dict()
        {'a': -5, 'b': 0, 'c': 5}
        """
        return regressions.random_effects(self.record, data, prob, response)

    def survival(self, *, response: str | None = None, prob: float = 0.89) -> pd.DataFrame:
        """Each class's chance of having had no event, for a `Censored` time that is part of the model.

        A regression's curves are averaged over the rows' covariates. For a time that the model left out, use `distal`.

        Parameters
        ----------
        response : str, optional
            Which column of times, if the model has several.

        Returns
        -------
        DataFrame
            The `mean`, `sd`, `lower` and `upper`, by `component` and `time`.

        Examples
        --------
        >>> times = np.random.default_rng(0).exponential(10, 4000).clip(max=10)
        >>> fit = bm.fit(bm.Mixture(1, bm.Censored(bm.Weibull(), upper=10)), times, "em", progress=False)
        >>> fit.survival()["mean"].round(1).iloc[[0, -1]].tolist()
        [1.0, 0.4]
        """
        return survival.fitted(self.record, survival.event_column(self.record, response), prob)

    def class_probabilities(
        self, data: Any = None, *, along: str | None = None, at: Mapping[str, Any] | None = None, prob: float = 0.89
    ) -> pd.DataFrame:
        """P(z = k | covariates) under `Gated`, before any response is seen.

        With `by`, these are the class sizes in each known group. Under `Markov` they are those of the first wave.

        Returns
        -------
        DataFrame
            `table[k]` has the `mean`, `lower` and `upper` for component k.

        Examples
        --------
        >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
        >>> fit = bm.fit(bm.Mixture(2, weights=bm.Gated("~ body_mass_g")), birds, "em", progress=False)
        >>> fit.class_probabilities(pd.DataFrame({"body_mass_g": [3000, 6000]}))[0]["mean"].round().tolist()
        [1.0, 0.0]
        """
        return regressions.class_probabilities(self.record, data, along, at, prob)

    def transitions(
        self, data: Any = None, *, along: str | None = None, at: Mapping[str, Any] | None = None, prob: float = 0.89
    ) -> pd.DataFrame:
        """Under `Markov`, the probability of moving from each class to each in one step.

        Parameters
        ----------
        data : table, optional
            Covariates to give them at. By default there is a block for each wave, group or other category that they
            vary with, and numeric covariates are averaged over the training rows.

        Returns
        -------
        DataFrame
            Any covariates, and then `from`, `to`, `mean`, `lower` and `upper`.

        Examples
        --------
        >>> geyser = bm.datasets.faithful().assign(eruption=range(272))
        >>> fit = bm.fit(bm.Mixture(2, weights=bm.Markov("eruption")), geyser, "em", progress=False)
        >>> fit.transitions().pivot(index="from", columns="to", values="mean").round(1).to_numpy()
        array([[0.5, 0.5],
               [0.9, 0.1]])
        """
        return transitions.transitions(self.record, data, along, at, prob)

    def path(self, data: Any = None) -> pd.Series:
        """Under `Markov`, each subject's most probable sequence of classes, by Viterbi's algorithm.

        `predict` takes each row's most probable class alone, and so may string together a move that hardly happens.

        Returns
        -------
        Series
            A class for each row, with the table's index.

        Examples
        --------
        >>> geyser = bm.datasets.faithful().assign(eruption=range(272))
        >>> fit = bm.fit(bm.Mixture(2, weights=bm.Markov("eruption")), geyser, "em", progress=False)
        >>> fit.path().head(4).tolist()
        [0, 1, 0, 1]
        """
        return transitions.path(self.record, data)

    def forecast(self, steps: int = 1, data: Any = None, *, prob: float = 0.89) -> pd.DataFrame:
        """Under `Markov`, each subject's class and expected answers in the waves after its last row.

        Covariates keep their last values. For other values, or the range of a single outcome, add blank rows to the
        table and pass it to `assignments`, `impute` or `predict_response`.

        Parameters
        ----------
        steps : int, default 1
            How many waves ahead.

        Returns
        -------
        DataFrame
            A line for each subject and time. Each class's probability, each column's mean and each answer's
            probability has its `mean`, `lower` and `upper`.

        Examples
        --------
        >>> geyser = bm.datasets.faithful().assign(eruption=range(272))
        >>> fit = bm.fit(bm.Mixture(2, weights=bm.Markov("eruption")), geyser, "em", progress=False)
        >>> fit.forecast(2)["waiting", "mean"].round().to_dict()
        {272: 67.0, 273: 73.0}
        """
        return transitions.forecast(self.record, steps, data, prob)

    def contrasts(self, reference: Any = None, *, prob: float = 0.89) -> pd.DataFrame:
        """The gate's coefficients, as log odds of each class against one.

        Returns
        -------
        DataFrame
            `mean`, `sd`, `lower`, `upper`, `p_positive`, and the `odds_ratio` with its interval. After EM, `sd` is the
            standard error, which is NaN at a boundary, and `p_value` is Wald's.

        Examples
        --------
        >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
        >>> fit = bm.fit(bm.Mixture(2, weights=bm.Gated("~ body_mass_g")), birds, "em", progress=False)
        >>> (fit.contrasts()["mean"] > 0).tolist()  # the intercept, and the slope on body mass
        [False, True]
        """
        return predictors.contrasts(self.record, reference, prob)

    def predictors(self, formula: str, data: Any, *, reference: Any = None, prob: float = 0.89) -> pd.DataFrame:
        """Regress the classes on covariates, leaving the classes as they are.

        The regression reads each row's likelihood under each class and not its assignment, so classification error
        doesn't weaken it. The uncertainty of the classes' parameters is carried through.

        Parameters
        ----------
        formula : str
            The covariates, such as "~ age + C(sex)".
        data : table
            Those columns for the training rows. A row that lacks one informs the classes, but not this regression.

        Returns
        -------
        DataFrame
            As from `contrasts`, with `n_rows`, the number that have every covariate.

        Examples
        --------
        >>> birds = bm.datasets.penguins()
        >>> fit = bm.fit(bm.Mixture(2), birds[["flipper_length_mm"]], "em", progress=False)
        >>> fit.predictors("~ sex", birds)["n_rows"].tolist()
        [333, 333]
        """
        return predictors.predictors(self.record, formula, data, reference, prob)

    def distal(
        self,
        outcome: Any,
        data: Any = None,
        *,
        event: str | None = None,
        entry: str | None = None,
        reference: Any = None,
        prob: float = 0.89,
    ) -> Distal:
        """Each class's mean of an outcome, corrected for classification error, leaving the classes as they are.

        It assumes that within a class the outcome is independent of the clustered columns, and nothing about its
        distribution. After EM it is the BCH estimate. Under a posterior it is worked out again for each draw.

        Parameters
        ----------
        outcome : Series, array or str
            Numbers, yes/no answers or categories for the training rows, or the name of a column of `data`. A
            formula such as "y ~ age + sex" adjusts for covariates. A row that lacks any still informs the classes.
        data : table, optional
            Where to find those columns. By default the fitted table, if the model left them out.
        event : str, optional
            The outcome is then a time, and this column is 1 where it ended in the event and 0 where it was censored.
        entry : str, optional
            The column of the times at which rows came under observation, if some came late.

        Returns
        -------
        Distal
            `means`, `differences` and `p_value`; with covariates, `coefficients`; with an event, `survival` and
            `hazard_ratios`.

        Examples
        --------
        >>> birds = bm.datasets.penguins()
        >>> fit = bm.fit(bm.Mixture(2), birds[["flipper_length_mm"]], "em", progress=False)
        >>> fit.distal("body_mass_g", birds).means["mean"].round(-2).tolist()
        [3600.0, 5000.0]
        """
        return distal.distal(self.record, outcome, data, event, entry, reference, prob)

    # New and missing values

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Draw rows from the posterior predictive distribution, each with its own z.

        Parameters
        ----------
        n : int
            How many rows, or with `groups=` how many subjects.

        Returns
        -------
        DataFrame
            The index holds each row's component. It is called "component", or "component_" if a column has that name.
            Covariates are those of random training rows.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.sample(5).shape
        (5, 2)
        """
        require_count("n", n)
        return simulate.sample(self.record, n, np.random.default_rng(seed))

    def impute(self, data: Any = None, *, prob: float | None = None, draws: int | None = None, seed: int = 0) -> Any:
        """The table with each gap filled from the rest of its row, assuming that cells are missing at random.

        A measurement gets its posterior predictive mean, a count that mean rounded, and an answer or
        category its most probable level. A cell with a known error, or a binned value, is replaced by the true value's
        mean. Other cells come back as they were.

        Parameters
        ----------
        prob : float, optional
            Also give a central predictive interval of this mass.
        draws : int, optional
            Give this many tables, each filled with a random draw, for multiple imputation.

        Returns
        -------
        DataFrame, tuple or list
            The filled table; with `prob`, the tables `(value, lower, upper)`; with `draws`, a list of tables.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.impute(pd.DataFrame({"eruptions": [4.3], "waiting": [np.nan]}))["waiting"].round().tolist()
        [80.0]
        """
        return impute(self.record, data, prob, draws, seed)

    # How well it predicts. None of these depends on labels, so with K unknown they use all draws

    def score_samples(self, data: Any = None) -> Array:
        """Each row's log posterior predictive density, in the data's units.

        Returns
        -------
        array
            [rows]. Subjects, and the units of `Nested`, are scored whole, in order of first appearance. A row of one
            series is scored given the rows before it.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> round(float(fit.score_samples().sum()))
        -1130
        """
        record = self.record.unconditional.normalised
        record.binding.require_scores("score_samples")
        return reduce_data(
            record, data, lambda _, values: (log_mean_density(values),), units=record.binding.unit_noun != "series"
        )[1]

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
        return arviz_groups.elpd(result, record)

    def waic(self, *, subsample: int | None = None) -> Elpd:
        """The widely applicable information criterion, on the scale of elpd.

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
        return arviz_groups.elpd(criteria.waic(self.record.unconditional, subsample), self.record.unconditional)

    def evidence(self) -> Evidence:
        """The log of p(y), the likelihood averaged over the prior, by bridge sampling.

        It depends on the priors far more than LOO does: a prior ten times as wide costs 2.3 for each parameter,
        however many rows there are. It is refused where a prior is improper.

        Returns
        -------
        Evidence
            With `log_evidence`, over all labellings, and its Monte Carlo error `se`.

        Examples
        --------
        >>> one, two = (bm.fit(bm.Mixture(k), bm.datasets.faithful(), progress=False) for k in (1, 2))
        >>> two.evidence().log_evidence > one.evidence().log_evidence + 100
        True
        """
        return evidence(self.record)

    def mode(self, i: int) -> Self:
        """One of the optima that the search found, as a fit that is conditional on it. The engine runs again there.

        Parameters
        ----------
        i : int
            A row of `diagnostics.optima`.

        Returns
        -------
        Fit
            A new fit, whose components are ordered by its own weights.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), np.r_[0:50, 100:150, 201:251] / 10, progress=False)
        >>> fit.diagnostics.ok, bool(fit.diagnostics.optima["mass"][1] > 0.1)
        (True, True)
        >>> fit.mode(1).posterior["pi"].mean(["chain", "draw"]).round(1).values
        array([0.7, 0.3])
        """
        return type(self)(modes.mode(self.record, i))

    def stack_chains(self) -> Self:
        """Weight the chains by how well they predict under LOO. Separate modes count as chains of their own.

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
        """Akaike's criterion: -2 log L + 2 p. Lower is better.

        L is the maximum of the likelihood, so beside a posterior EM is run first, as it is for `bic` and `icl`.
        Under a survey, p is multiplied by the mean design effect d (Lumley and Scott 2015).

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> round(fit.aic)
        2283
        """
        return criteria.of_fit(self.record, "aic")

    @property
    def bic(self) -> float:
        """The Bayesian information criterion: -2 log L + p log N. Lower is better.

        N leaves out wholly blank rows. Under a survey with mean design effect d, the penalty is p d log(N / d).

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> round(fit.bic)
        2322
        """
        return criteria.of_fit(self.record, "bic")

    @property
    def icl(self) -> float:
        """The integrated completed likelihood. Lower is better.

        It is BIC plus twice the entropy of the assignments, and so favours separate clusters.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> round(fit.icl)
        2324
        """
        return criteria.of_fit(self.record, "icl")

    # Files

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file that `bm.load` and ArviZ open. It holds the training columns that the model uses.

        Parameters
        ----------
        path : path
            An earlier fit there is replaced whole or not at all. Any other file is refused.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.save("geyser.nc")
        """
        from bayesmix import storage  # xarray and h5py are slow to import

        storage.write(self.record, path)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        outcomes: Mapping[str, Distal] | None = None,
        predictors: pd.DataFrame | None = None,
        accuracy: pd.DataFrame | None = None,
        reference: Any = None,
        rows: bool = False,
        table: pd.DataFrame | None = None,
        prob: float = 0.89,
    ) -> None:
        """Write one HTML page to send to a co-author: the verdict, the classes, their checks, and the methods.

        Parameters
        ----------
        path : path
            An earlier report there is replaced whole or not at all. Any other file is refused.
        title : str, optional
            The page's heading.
        outcomes : dict, optional
            Results of `distal`, each under its heading.
        predictors : DataFrame, optional
            The result of `predictors`.
        accuracy : DataFrame, optional
            The result of `accuracy`.
        reference : component, optional
            The class that the odds of `Gated` weights are against. By default the first.
        rows : bool, default False
            Show single rows: the least certain ones with their ids and cells, and those that a finding names.
        table : DataFrame, optional
            Cells to show beside the least certain rows in place of the model's first columns, with a line for each
            training row. It implies `rows`.
        prob : float, default 0.89
            The mass of the central intervals. Outcomes, predictors and accuracy keep their own.

        Examples
        --------
        >>> birds = bm.datasets.penguins()
        >>> fit = bm.fit(bm.Mixture(2), birds[["flipper_length_mm"]], "em", progress=False)
        >>> fit.report("penguins.html", outcomes={"Body mass": fit.distal(birds["body_mass_g"])})
        """
        study = report.Study(
            self.record, outcomes or {}, predictors, rows, table, prob, None, None, accuracy, reference
        )
        report.write(path, study, title)


def _new_names(old: list[Any], names: Any) -> list[Any]:
    if isinstance(names, Mapping):
        if unknown := [name for name in names if name not in old]:
            raise ModelError(f"There is no component {listing(unknown)}. The fit has {listing(old, 20)}.")
        names = [names.get(name, name) for name in old]
    if not pd.api.types.is_list_like(names) or len(names := pd.Index(list(names)).tolist()) != len(old):
        raise ModelError(f"names must be a list of {len(old)} names, or a dict such as {{{old[0]!r}: 'calm'}}.")
    names = names if all(type(name) is int for name in names) else list(map(str, names))
    if len(set(names)) < len(names):
        raise ModelError(f"The names {listing(names, 20)} are not all different. Give each class its own.")
    return names


def load(path: str | os.PathLike[str], model: Any = None) -> Fit:
    """Read a saved fit. No code in the file is run.

    Parameters
    ----------
    path : path
        A file from `Fit.save`.
    model : optional
        The model, where it has your own family or program, since a file holds no code.

    Returns
    -------
    Fit
        The fit as it was saved.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
    >>> fit.save("geyser.nc")
    >>> bm.load("geyser.nc").model
    Mixture(2)
    """
    from bayesmix import storage

    return Fit(storage.read(path, model))
