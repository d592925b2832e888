"""The result of `bm.fit`."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmix.analysis import posterior, predictive
from bayesmix.errors import require_between, require_count, warn
from bayesmix.numerics import Array
from bayesmix.result import arviz_bridge, display, labelled
from bayesmix.result.clustering import Clustering
from bayesmix.result.covariates import Covariates
from bayesmix.result.imputation import Imputation
from bayesmix.result.scores import Scores
from bayesmix.runtime import require_memory

if TYPE_CHECKING:
    import xarray as xr

_MOST_POINTWISE = 1.25e8  # log-likelihoods in `idata`: 1 GB


class Fit(Clustering, Covariates, Imputation, Scores):
    """An immutable result, which also holds its `model`, `engine`, `seed` and `diagnostics`."""

    @property
    def posterior(self) -> "xr.Dataset":
        """Relabelled draws in the data's units. Like components are ordered by falling weight."""
        return self._relabelled.copy()

    @cached_property
    def _relabelled(self) -> "xr.Dataset":
        return self._labelled(self._permutation)

    def _labelled(self, permutation: Array | None) -> "xr.Dataset":
        """With no permutation, the draws under the labels that the sampler used."""
        with self._computing():
            reported = posterior.report(self._draws, self._binding.variables, permutation)
        return labelled.posterior_dataset(reported, self._binding, self._draws.shape)

    @cached_property
    def idata(self) -> Any:
        """The fit as the installed ArviZ wants it, with the log-likelihood of each row after summing out z.

        ArviZ knows nothing of row weights, so a row with a whole-number weight is written out that many times.
        """
        shape, stats = self._draws.shape, {name: value.ravel() for name, value in self._draws.stats.items()}
        groups = {
            "posterior": self.posterior,
            "sample_stats": labelled.dataset(stats, dict.fromkeys(stats, ()), {}, shape),
        }
        weight = self._rows.weight
        obstacles = {
            "the fit holds only a sample of the rows": len(weight) < self._n_rows,
            "ArviZ can't weight rows by fractions": (weight % 1).any(),
            "it would take more than 1 GB": weight.sum() * len(self._permutation) > _MOST_POINTWISE,
        }
        if why := next((why for why, holds in obstacles.items() if holds), None):
            warn(f"idata has no log_likelihood group, because {why}. Use fit.loo() or fit.waic().")
            return arviz_bridge.to_idata(groups)
        rows = self._rows.take(np.repeat(np.arange(len(weight)), weight.astype(int)))
        (by_row,) = self._reduce(rows, lambda _, values: (values.T,))
        coords = {"row": labelled.row_labels(rows.index) if rows.index.is_unique else np.arange(len(rows))}
        return arviz_bridge.to_idata(
            groups | {"log_likelihood": labelled.dataset({"y": by_row.T}, {"y": ("row",)}, coords, shape)}
        )

    def summary(self, var_names: Any = None, *, prob: float = 0.89, rows: Any = None) -> pd.DataFrame:
        """ArviZ's table of the parameters, unrounded. With `rows`, of those rows' responsibilities instead."""
        require_between("prob", prob, 0, 1)
        draws = self.posterior if rows is None else self.responsibilities(rows=rows).to_dataset()
        if var_names is not None:
            draws = draws[[var_names] if isinstance(var_names, str) else list(var_names)]
        if self.engine.kind == "point":
            table = labelled.entries(draws).T.set_axis(["mean"], axis="columns")
        else:
            table = arviz_bridge.summarise(draws, prob, self.engine.kind == "chains")
        # Entries that are zero by construction, such as a level that a column lacks, are left out.
        return table[(table["mean"] != 0) | ~table.index.str.contains(r"(?:^|\.)(?:cov|probs)\[")]

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """`n` rows from the posterior predictive distribution, each with its own z.

        The index holds each row's component. Covariates are those of random training rows.
        """
        require_count("n", n)
        require_count("seed", seed, 0)
        width = sum(int(np.prod(field.shape[1:])) for field in self._rows.fields.values())
        require_memory(n * width * (self._permutation.shape[1] + 3), f"Drawing {n:,} rows", "Draw fewer at a time.")
        rng = np.random.default_rng(seed)
        like = self._rows.take(rng.choice(len(self._rows), n, p=self._rows.weight / self._rows.weight.sum()))
        with self._computing():
            z, fields = predictive.draw_rows(self._scorer, like, rng)
        table = self._binding.write(fields)  # with groups, a subject has several rows in it
        return table.set_axis(pd.Index(np.array(self._binding.classes)[z[table.index]], name="component"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file that `bm.load` and ArviZ open. It holds the training columns that the model uses."""
        from bayesmix.storage import save

        save(self, path)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)
