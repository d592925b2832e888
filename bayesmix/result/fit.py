"""The methods of a fit that show its posterior, and the class that gathers all the others."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmix.analysis import predictive
from bayesmix.errors import ModelError, require_between, require_count, warn
from bayesmix.result import arviz_bridge, arviz_groups, display, labelled
from bayesmix.result.auxiliary import Auxiliary
from bayesmix.result.classes import Classes
from bayesmix.result.clustering import Clustering
from bayesmix.result.covariates import Covariates
from bayesmix.result.imputation import Imputation
from bayesmix.result.reading import read_rows
from bayesmix.result.scores import Scores
from bayesmix.result.summary import summarise, summarise_estimate
from bayesmix.runtime import require_memory

if TYPE_CHECKING:
    import xarray as xr

_MAX_POINTWISE = 1.25e8  # log-likelihoods in `idata`: 1 GB


class BaseFit(Auxiliary, Classes, Clustering, Covariates, Imputation, Scores):
    """All of a `Fit` but `save` and `report`, which need the layers above."""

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
        groups = arviz_groups.of_parameters(self.record)
        if why := arviz_groups.obstacle(self.record, _MAX_POINTWISE):
            warn(f"idata has no log_likelihood group, because {why}. Use fit.loo() or fit.waic().")
            return arviz_bridge.to_idata(groups)
        return arviz_bridge.to_idata(groups | arviz_groups.of_rows(self.record))

    def predictive_idata(self, *, thin: int = 1, seed: int = 0) -> Any:
        """`idata` with `observed_data` and `posterior_predictive`, for `az.loo_pit` and ArviZ's predictive plots.

        Those groups and `log_likelihood` have a variable for each modelled column, without its gaps and with
        levels as codes. A cell has the log-likelihood of its whole row or subject, since that is what LOO leaves out.

        Parameters
        ----------
        thin : int, default 1
            Keep every `thin`-th draw of each chain.
        seed : int, default 0
            The same seed gives the same draws.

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
        require_count("seed", seed, 0)
        if why := arviz_groups.obstacle(self.record, np.inf):
            raise ModelError(f"ArviZ can't be given these rows, because {why}. Use bm.plot.ppc(fit) or fit.sample().")
        parameters = arviz_groups.of_parameters(self.record)
        groups = {name: group.isel(draw=slice(None, None, thin)) for name, group in parameters.items()}
        return arviz_bridge.to_idata(groups | arviz_groups.of_columns(self.record, thin, np.random.default_rng(seed)))

    def summary(self, var_names: Any = None, *, prob: float = 0.89, rows: Any = None) -> pd.DataFrame:
        """A table of the parameters, laid out as ArviZ's.

        Parameters
        ----------
        var_names : str or list, optional
            Which variables. By default all.
        prob : float, default 0.89
            The mass of the central credible intervals.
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
        require_between("prob", prob, 0, 1)
        draws = self.posterior if rows is None else self.responsibilities(rows=rows).to_dataset()
        if var_names is not None:
            draws = draws[[var_names] if isinstance(var_names, str) else list(var_names)]
        if not self.engine.has_posterior:
            table = summarise_estimate(
                self.record, draws, None if rows is None else read_rows(self.record, None, rows), prob
            )
        else:
            table = summarise(draws, prob, self.engine.has_chains)
        # Entries that are zero by construction, such as a level that a column lacks, are left out.
        return table[(table["mean"] != 0) | ~table.index.str.contains(r"(?:^|\.)(?:cov|probs|thresholds)\[")]

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Draw rows from the posterior predictive distribution, each with its own z.

        Parameters
        ----------
        n : int
            How many rows.
        seed : int, default 0
            The same seed gives the same draws.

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
        require_count("seed", seed, 0)
        width = sum(int(np.prod(field.shape[1:])) for field in self.record.rows.fields.values())
        require_memory(n * width * (self.record.n_components + 3), f"Drawing {n:,} rows", "Draw fewer at a time.")
        rng = np.random.default_rng(seed)
        like = self.record.rows.take(
            rng.choice(len(self.record.rows), n, p=self.record.rows.weight / self.record.rows.weight.sum())
        )
        with self.record.computing():
            z, fields = predictive.draw_rows(self.record.scorer, like, rng)
        table = self.record.binding.write(fields)  # with groups, a subject has several rows in it
        return table.set_axis(
            pd.Index(np.array(self.record.classes)[z[table.index]], name=labelled.unused("component", table))
        )

    def __repr__(self) -> str:
        return display.as_text(self.record)

    def _repr_html_(self) -> str:
        return display.as_html(self.record)
