"""A model of categorical items against the table of their patterns of answers."""

import html
import math
import textwrap
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesmix.data.rows import UNLABELLED, Rows, group_codes
from bayesmix.engines.scoring import Scorer, as_sampled, spaced
from bayesmix.errors import DataError, ModelError
from bayesmix.record.labelled import unused
from bayesmix.record.record import Record
from bayesmix.resampling.bootstrap import Bootstrap
from bayesmix.resampling.refit import maximised, refitting
from bayesmix.resampling.simulate import replicate
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import map_tasks
from bayesmix.summaries.notebook import for_notebook
from bayesmix.text import listing

_N_TABLES, _N_PRINTED = 199, 10
_MEAN_EXPECTED, _FULL_CELLS = 5, 0.8  # a table is sparse unless its cells expect so many, and this share at least 1


@dataclass(frozen=True, repr=False, eq=False)
class GoodnessOfFit:
    """The result of `Fit.goodness_of_fit`. The statistics are those at the maximum likelihood.

    Attributes
    ----------
    g2, x2 : float
        The likelihood-ratio statistic G², and Pearson's X².
    df : int
        The possible patterns less one, less the number of parameters.
    p, p_x2 : float
        The p-values of G² and of X². A small one says that the model does not fit.
    method : str
        How they were found: "chi-squared", "bootstrap" or "posterior predictive". With "none" they are NaN.
    patterns : DataFrame
        Each pattern that occurs, commonest first: its answers, its `observed` and `expected` counts, and Pearson's
        `residual`.
    n_rows : int
        How many rows are complete, and so in the table.
    description : str
        What was tested, and how.
    """

    g2: float
    x2: float
    df: int
    p: float
    p_x2: float
    method: str
    patterns: pd.DataFrame
    n_rows: int
    description: str

    @property
    def table(self) -> pd.DataFrame:
        """The two tests."""
        figures = {"statistic": [self.g2, self.x2], "df": self.df, "p": [self.p, self.p_x2], "method": self.method}
        return pd.DataFrame(figures, pd.Index(["G2", "X2"], name="test"))

    def _tables(self) -> list[pd.DataFrame]:
        return [self.table.drop(columns="method").round(3), self.patterns.head(_N_PRINTED).round(2)]

    def __repr__(self) -> str:
        return "\n\n".join([textwrap.fill(self.description, 100), *(own.to_string() for own in self._tables())])

    def _repr_html_(self) -> str:
        tables = (table.to_html(escape=True, border=0) for table in self._tables())
        return for_notebook(f"<p>{html.escape(self.description)}</p>", *tables)


class _Table(NamedTuple):
    """The patterns that occur, as one row of each, with their counts."""

    rows: Rows
    observed: Array
    expected: Array

    @property
    def statistics(self) -> Array:
        """G² and X². The patterns that don't occur expect all that the others leave."""
        observed, expected = self.observed, np.maximum(self.expected, 1e-300)
        pearson = (observed**2 / expected).sum() - observed.sum()
        return np.array([2 * observed @ np.log(observed / expected), pearson])


def obstacle(record: Record) -> str:
    """Why the fit has no such table, if it has none."""
    if not record.parts or sparse.issparse(record.binding.table) or record.full_data or record.unknown_k:
        return "It needs a Mixture with a fixed K, and a whole table in memory. Use plot.ppc."
    if record.binding.unit_noun != "row":
        return "It takes each row as an independent pattern, and these rows belong together. Use local_dependence()."
    others = [d for part in record.parts if part.family.domain.measures or part.is_regression for d in part.columns]
    if others:
        names = listing(dict.fromkeys(record.binding.schema.names[d] for d in others))
        return f"It is for yes/no, ordered and categorical items, and {names} is none. Use local_dependence()."
    if (record.rows.label != UNLABELLED).any():
        return "It has no meaning where some classes are known. Use local_dependence()."
    return ""


def goodness_of_fit(record: Record, bootstrap: int | None, if_needed: int = _N_TABLES) -> GoodnessOfFit:
    """Without `bootstrap`, it simulates so many tables `if_needed`."""
    if reason := obstacle(record):
        raise ModelError(f"There is no test of fit for this model. {reason}")
    every, schema, estimate = record.counted.positive, record.binding.schema, maximised(record)
    if not len(rows := _complete(every)):
        raise DataError("No row has every item, so there is no table of patterns to test. Use local_dependence().")
    with record.computing():
        table = _tabulated(estimate.scorer, rows, bool(schema.by))
    n_groups = max(len(schema.known_groups), 1)
    n_cells = n_groups * math.prod(len(column.scores) for column in schema.columns)
    df, n_rows = n_cells - n_groups - record.draws.target.n_free, round(rows.weight.sum())
    reasons = {
        "the table is sparse": n_rows < _MEAN_EXPECTED * n_cells or (table.expected >= 1).sum() < _FULL_CELLS * n_cells,
        "the fit also used rows with gaps": len(rows) < len(every),
        "the classes depend on covariates": len(schema.covariates) > bool(schema.by),
        "no degree of freedom is left": df < 1,
    }
    reason = next((text for text, holds in reasons.items() if holds), "")
    n_tables = if_needed * bool(reason) if bootstrap is None else bootstrap
    if not record.has_counts:
        method, p, how = (
            "none",
            np.full(2, np.nan),
            "There are no p-values, since the rows were not sampled independently with equal chances",
        )
    elif df < 1 and not record.engine.has_posterior:
        method, p, how = "none", np.full(2, np.nan), "There are no p-values, since no degree of freedom is left"
    elif n_tables:
        method = "posterior predictive" if record.engine.has_posterior else "bootstrap"
        p = _simulated(record, estimate, table, n_tables)
        how = f"The p-values are {method} ones, from {n_tables} simulated tables" + f", since {reason}" * bool(reason)
    else:
        method, p = "chi-squared", special.chdtrc(float(min(df, 10**300)), table.statistics)
        how = "The p-values are from the chi-squared distribution" + f", which is rough, since {reason}" * bool(reason)
    n_all = round(every.weight.sum())
    who = f"{n_rows:,} rows" if len(rows) == len(every) else f"the {n_rows:,} of {n_all:,} rows that are complete"
    description = f"Goodness of fit to the {len(table.observed):,} patterns of answers among {who}. {how}."
    (g2, x2), (p_g2, p_x2) = table.statistics.tolist(), p.tolist()
    return GoodnessOfFit(g2, x2, df, p_g2, p_x2, method, _patterns(record, table), n_rows, description)


def _complete(rows: Rows) -> Rows:
    return rows.take(np.flatnonzero(~np.isnan(rows.fields["y"]).any(1)))


def _tabulated(scorer: Scorer, rows: Rows, by_group: bool) -> _Table:
    """Under one draw. A pattern expects sum_k p(pattern | k) sum_n P(k | x_n), over the rows of its known group."""

    def log_joint(rows: Rows) -> Array:
        shares, totals = scorer.map(rows, lambda table, totals: (table[0].T, totals[0]), Progress(False))
        return np.log(shares + 1e-300) + totals[:, None]

    rows = rows.distinct
    y, group = rows.fields["y"], group_codes(rows.fields) if by_group else np.zeros(len(rows), int)
    _, first, kind = np.unique(np.column_stack([group, y]), axis=0, return_index=True, return_inverse=True)
    log_prior = log_joint(replace(rows, fields=rows.fields | {"y": np.full_like(y, np.nan)}))
    sizes = (group == np.arange(group.max() + 1)[:, None]) * rows.weight @ np.exp(log_prior)
    chances = np.exp(log_joint(rows.take(first)) - log_prior[first])
    return _Table(rows.take(first), np.bincount(kind.ravel(), rows.weight), (sizes[group[first]] * chances).sum(1))


def _simulated(record: Record, estimate: Record, table: _Table, n_tables: int) -> Array:
    """The share of simulated tables that fit no better. They have the real one's gaps and covariates."""
    by_group, draws = bool(record.binding.schema.by), np.resize(spaced(record.n_draws, n_tables), n_tables)

    def worse(number: int) -> Array:
        rng = generator(record.seed, Purpose.BOOTSTRAP, 0, number)
        if record.engine.has_posterior:  # both tables are held against one draw (Gelman, Meng and Stern 1996)
            scorer = record.scorer.take(draws[[number]])
            rows = replicate(scorer.target, scorer.params, resampler.rows, rng)
            own = _tabulated(scorer, _complete(resampler.rows), by_group)
        else:
            rows, own = resampler.draw(rng).distinct, table
            scorer = as_sampled(record.draws).at(resampler.refit(rows)[1].u[None])
        progress.advance()
        return _tabulated(scorer, _complete(rows), by_group).statistics >= own.statistics

    with refitting(record), Progress(record.show_progress) as progress:
        progress.stage("Simulating tables", n_tables)
        resampler = Bootstrap.of(estimate)
        return (1 + np.sum([worse(0), *map_tasks(worse, range(1, n_tables))], 0)) / (1 + n_tables)


def _patterns(record: Record, table: _Table) -> pd.DataFrame:
    schema, fields = record.binding.schema, table.rows.fields
    answers = {schema.by.name: schema.by.decode(group_codes(fields))} if schema.by else {}
    answers |= {
        own.name: own.decode(codes.astype(int)) for own, codes in zip(schema.columns, fields["y"].T, strict=True)
    }
    residual = (table.observed - table.expected) / np.sqrt(np.maximum(table.expected, 1e-300))
    counts = {"observed": table.observed, "expected": table.expected, "residual": residual}
    patterns = pd.DataFrame({unused(name, counts): values for name, values in answers.items()} | counts)
    return patterns.sort_values("observed", ascending=False, kind="stable", ignore_index=True)
