"""The results of `bm.select` and `bm.cluster`."""

import html
import os
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from bayesmix import report
from bayesmix.errors import require_between
from bayesmix.glossary import public
from bayesmix.result.fit import Fit
from bayesmix.summaries.classes.clusters import Clusters
from bayesmix.summaries.criteria.enumeration import enumeration
from bayesmix.summaries.notebook import for_notebook
from bayesmix.summaries.outcomes.distal import Distal
from bayesmix.summaries.parameters.display import PROB
from bayesmix.text import render

_DIGITS = {"weight": 2, "probability": 2, "max_rhat": 3, "loglik_rhat": 3, "min_ess": 0}
_OF_ELPD = "elpd", "se", "elpd_diff", "dse", "p"  # which after EM only restate the criterion
_N_PRINTED = 6  # of the models that were screened


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """The result of `bm.select`.

    Attributes
    ----------
    table : DataFrame
        That of `bm.compare`, with each fit's diagnostics.
    fits : dict
        Every fit, keyed like the table's index.
    best : Fit
        The recommended fit, which need not be the table's first.
    reason : str
        Why it is recommended.
    call : str
        From `bm.cluster`, the code that repeats it.
    """

    table: pd.DataFrame
    fits: dict[Any, Fit]
    best: Fit
    reasoning: str  # `reason`, with the marks of `bayesmix.text`
    call: str = ""

    @property
    def reason(self) -> str:
        return render(self.reasoning)

    @public
    def enumeration(self, bootstrap: int = 0) -> pd.DataFrame:
        """The table of fit indices for choosing the number of classes, in order of K.

        Models that differ in more than K keep the order in which they were given. Beside a posterior, each model is
        also fitted by EM, since the log-likelihood and the criteria are those at the maximum.

        Parameters
        ----------
        bootstrap : int, default 0
            How many tables to simulate for each likelihood-ratio test of K against K - 1, such as 99.

        Returns
        -------
        DataFrame
            `n_components`, `log_likelihood`, `n_parameters`; `aic`, `bic`, the sample-size adjusted `abic` and `icl`,
            of which lower is better; the relative `entropy`; the `smallest` class's share; and how many starts
            `replicated` the maximum. `lmr_p` is that of the adjusted Lo-Mendell-Rubin test against one class fewer, and
            `vlmr_p` is unadjusted. Also `elpd` for posteriors, and with `bootstrap` the test's `blrt_p`.
            `blrt` shows that as text, and as a bound where no simulated table reached the observed ratio.
            Under a survey, the criteria allow for each model's `design_effect`.

        Examples
        --------
        >>> found = bm.select([bm.Mixture(1), bm.Mixture(2)], bm.datasets.faithful(), "em", progress=False)
        >>> found.enumeration(bootstrap=19)["blrt_p"].tolist()
        [nan, 0.05]
        """
        elpd = dict(zip(self.table.index, self.table["elpd"], strict=True))
        return enumeration({name: fit.record for name, fit in self.fits.items()}, elpd, bootstrap)

    def rename(self, names: Any) -> Self:
        """The same selection, with names for the classes of the recommended fit.

        Parameters
        ----------
        names : list or dict
            As in `Fit.rename`.
        """
        best = self.best.rename(names)
        return replace(self, best=best, fits={key: best if fit is self.best else fit for key, fit in self.fits.items()})

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        enumeration: pd.DataFrame | None = None,
        outcomes: Mapping[str, Distal] | None = None,
        predictors: pd.DataFrame | None = None,
        accuracy: pd.DataFrame | None = None,
        reference: Any = None,
        rows: bool = False,
        table: pd.DataFrame | None = None,
        prob: float = 0.89,
    ) -> None:
        """Write the recommended fit's report, with the tables and plots by which it was chosen.

        Parameters
        ----------
        enumeration : DataFrame, optional
            The result of `enumeration`, to show its bootstrap tests. By default it is made without them.
        path, title, outcomes, predictors, accuracy, reference, rows, table, prob
            As in `Fit.report`.

        Examples
        --------
        >>> found = bm.select([bm.Mixture(1), bm.Mixture(2)], bm.datasets.faithful()["waiting"], "em", progress=False)
        >>> found.rename(["long", "short"]).report("geyser.html")
        """
        require_between("prob", prob, 0, 1)
        study = report.Study(
            self.best.record, outcomes or {}, predictors, rows, table, prob, self, enumeration, accuracy, reference
        )
        report.write(path, study, title)

    def formatted(self) -> pd.DataFrame:
        """`table` as text, rounded for reading."""
        table = self.table.drop(columns=["ok", "recommended", *_OF_ELPD * ("bic" in self.table)])
        for name in table.select_dtypes(float):
            table[name] = table[name].map(f"{{:.{_DIGITS.get(name, 1)}f}}".format)
        return table

    def __repr__(self) -> str:
        return self.as_text(PROB)

    def as_text(self, prob: float) -> str:
        """Its print, with any intervals of this mass."""
        return f"{textwrap.fill(self.reason, 100)}\n\n{self.formatted().to_string(line_width=140)}"

    def _repr_html_(self) -> str:
        return for_notebook(f"<p>{html.escape(self.reason)}</p>", self.formatted().to_html(border=0))


@dataclass(frozen=True, repr=False, eq=False)
class Search(Selection):
    """The result of `bm.cluster`: a `Selection` whose `table` goes on from the finalists to all that were screened."""

    @cached_property
    def clusters(self) -> Clusters:
        """The components of `best`, joined where no valley of density parts them."""
        return self.best.merge()

    def as_text(self, prob: float) -> str:
        tables = self.clusters.table_as_text(prob), self.formatted().to_string(line_width=140)
        return "\n\n".join([textwrap.fill(self.reason, 100), *tables])

    def _repr_html_(self) -> str:
        tables = self.clusters.table_as_html(), self.formatted().to_html(border=0)
        return for_notebook(f"<p>{html.escape(self.reason)}</p>", *tables)

    def formatted(self) -> pd.DataFrame:
        """The head of `table` as text, rounded for reading."""
        wanted = ["n_parameters", "bic", "icl", "elpd_diff", "dse", "status", "problems"]
        table = self.table.head(_N_PRINTED)[wanted].fillna({"problems": ""})
        for name, digits in {"n_parameters": 0, "bic": 1, "icl": 1, "elpd_diff": 1, "dse": 1}.items():
            table[name] = table[name].map(f"{{:.{digits}f}}".format).replace("nan", "")
        if n_hidden := len(self.table) - len(table):
            table.loc[f"{n_hidden} more"] = ""
        return table if table["problems"].any() else table.drop(columns="problems")
