"""Clusters: a fit's components, joined where no real valley of density parts them."""

import html
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis import merging
from bayesmix.analysis.merging import Grouping
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import ModelError, require_count
from bayesmix.glossary import public_methods
from bayesmix.record.labelled import unused
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.runtime.numerics import Array
from bayesmix.summaries.classes import profiles
from bayesmix.summaries.classes.assignments import assignments, predict_proba
from bayesmix.summaries.classes.valleys import landscape
from bayesmix.summaries.notebook import for_notebook
from bayesmix.summaries.parameters.display import PROB, estimate, line_decimals
from bayesmix.text import class_listing, percent, render

_MAX_DRAWS, _MAX_ROWS = 1000, 2000
_MAX_PRINTED_CLUSTERS, _MAX_PRINTED_LINES = 10, 16
_NEGLIGIBLE = 0.005


@public_methods
@dataclass(frozen=True, repr=False, eq=False)
class Clusters:
    """Components joined into clusters: `found.clusters`, and the result of `Fit.merge`.

    Clusters are numbered from 0, largest first. `bm.plot.clusters`, `profiles`, `assignments` and `n_clusters` take
    this in place of a fit.

    Attributes
    ----------
    n_clusters : int
        How many there are.
    n_clusters_proba : Series
        The posterior probability of each number, given the fit's model: the share of its draws whose density has so
        many. EM has one draw.
    members : list of list
        The components of each cluster.
    labels : array
        Each row's most probable cluster.
    proba : array
        [rows, clusters]: the sums of the components' probabilities.
    steps : DataFrame
        Every joining down to one cluster, indexed by the number left: the two groups, their `overlap`, the depth of
        the `valley` between them in nats, and whether that makes them `one_cluster`. A valley is infinite where the
        groups don't touch, or differ in more than measurements.
    """

    of_fit: Record
    grouping: Grouping
    n_clusters_proba: pd.Series
    steps: pd.DataFrame
    new_proba: Array | None = None  # of the new rows that were given

    @property
    def n_clusters(self) -> int:
        return len(self.grouping.members)

    @property
    def members(self) -> list[list[Any]]:
        return [[self.of_fit.classes[k] for k in own] for own in self.grouping.members]

    @cached_property
    def proba(self) -> Array:
        return self.grouping.summed(predict_proba(self.of_fit), 1) if self.new_proba is None else self.new_proba

    @cached_property
    def labels(self) -> Array:
        return self.proba.argmax(1)

    def summary(self, prob: float = 0.89) -> pd.DataFrame:
        """Each cluster's size, and its mean of each column, with intervals.

        Returns
        -------
        DataFrame
            A row for each cluster. `size`, its share of the population, and each column have a `mean`, `lower` and
            `upper`. A column of categories has the probability of each level.

        Examples
        --------
        >>> clusters = bm.fit(bm.Mixture(3), bm.datasets.faithful(), "em", progress=False).merge()
        >>> clusters.summary()["size", "mean"].round(1).tolist()
        [0.6, 0.4]
        """
        names = list(self._quantities(self.of_fit.first))
        table = tabulate(self.of_fit, self._flat, prob, _MAX_DRAWS)[profiles.STATISTICS]
        figures = table.to_numpy().reshape(len(names), self.n_clusters, -1).swapaxes(0, 1).reshape(self.n_clusters, -1)
        index = pd.RangeIndex(self.n_clusters, name="cluster")
        return pd.DataFrame(figures, index, pd.MultiIndex.from_product([names, profiles.STATISTICS]))

    def assignments(self, data: Any = None, prob: float = 0.89) -> pd.DataFrame:
        """Each row's cluster, and how sure that is.

        Returns
        -------
        DataFrame
            That of `Fit.assignments`, with `cluster` in place of `component`.

        Examples
        --------
        >>> clusters = bm.fit(bm.Mixture(3), bm.datasets.faithful(), "em", progress=False).merge()
        >>> clusters.assignments()["cluster"].value_counts().tolist()
        [175, 97]
        """
        return assignments(self.of_fit, data, prob, self.grouping)

    def _quantities(self, scorer: Scorer) -> dict[str, Array]:
        """The sizes, and then the lines of the profile, each [S, clusters]."""
        record = self.of_fit
        lines = profiles.lines(record, scorer, True, grouping=self.grouping) if record.parts else []
        named = {
            line.label if line.level == profiles.MEAN else f"{line.label}[{line.level}]": line.values for line in lines
        }
        return {unused("size", named): self.grouping.summed(_sizes(record, scorer), 1)} | named

    def _flat(self, scorer: Scorer) -> Array:
        return np.hstack(list(self._quantities(scorer).values()))

    def _printed(self, prob: float = PROB) -> tuple[str, pd.DataFrame]:
        """A caption, and the estimates as text with a column for each cluster."""
        with self.of_fit.computing():
            quantities = self._quantities(self.of_fit.scorer.thinned(_MAX_DRAWS))
        shown = range(min(self.n_clusters, _MAX_PRINTED_CLUSTERS))
        cells = {
            name: [estimate(values[:, k], line_decimals(values.mean(0)), prob) for k in shown]
            for name, values in list(quantities.items())[:_MAX_PRINTED_LINES]
        }
        cells[unused("components", cells)] = [render(class_listing(self.members[k])) for k in shown]
        what = (
            f"Posterior means with {percent(prob)} intervals" if self.of_fit.engine.has_posterior else "Point estimates"
        )
        more = len(shown) < self.n_clusters or len(quantities) > _MAX_PRINTED_LINES
        return what + "; summary() has the rest" * more + ".", pd.DataFrame(cells, [f"cluster {k}" for k in shown]).T

    @property
    def headline(self) -> str:
        """How many clusters there are, and how sure that is."""
        count, chances = self.n_clusters, self.n_clusters_proba
        text = f"{count} cluster{'s' * (count > 1)}"
        if not (self.of_fit.engine.has_posterior and np.isfinite(self.steps["valley"]).any()):
            return f"{text}."
        others = ", ".join(f"{n}: {own:.2f}" for n, own in chances.drop(count).items() if own >= _NEGLIGIBLE)
        return f"{text}, with probability {chances[count]:.2f}" + (f" ({others})." if others else ".")

    def table_as_text(self, prob: float = PROB) -> str:
        caption, table = self._printed(prob)
        return f"{caption}\n{table.to_string(line_width=130)}"

    def table_as_html(self) -> str:
        caption, table = self._printed()
        return f"{table.to_html(escape=True, border=0)}<p>{html.escape(caption)}</p>"

    def __repr__(self) -> str:
        return f"{self.headline}\n\n{self.table_as_text()}"

    def _repr_html_(self) -> str:
        return for_notebook(f"<p><b>{self.headline}</b></p>", self.table_as_html())


def _sizes(record: Record, scorer: Scorer) -> Array:
    """Each component's share of the population [S, K], or for a program without `pi` its share of the rows."""
    if record.binding.has_pi:
        return record.reported(scorer)["pi"]
    rows = record.rows.subsample(_MAX_ROWS, np.random.default_rng(record.seed))
    return np.average(scorer.responsibilities(rows), 0, rows.weight)


def merge(record: Record, n_clusters: int | None = None, data: Any = None) -> Clusters:
    """The result of `Fit.merge`. The steps are those of the mean density of the draws with the likeliest number."""
    if n_clusters is not None:
        require_count("n_clusters", n_clusters)
        if n_clusters > record.n_components:
            raise ModelError(
                f"n_clusters is {n_clusters}, and the fit has {record.n_components} component(s). Ask for fewer."
            )
    new = None if data is None else predict_proba(record, data)
    peaks, saddles, levels, shared = landscape(record)
    counts, numbers = merging.count_clusters(peaks, levels), pd.RangeIndex(1, len(shared) + 1, name="n_clusters")
    chances = pd.Series(np.bincount(counts, minlength=len(shared) + 1)[1:] / len(counts), numbers, name="probability")
    likeliest = int(chances.to_numpy().argmax()) + 1
    peaks, levels, saddles = (own[counts == likeliest].mean(0) for own in (peaks, levels, saddles))
    steps = merging.hierarchy(peaks, levels, saddles, shared)
    groups = sorted(merging.cut(steps, n_clusters or likeliest), key=lambda group: -shared[list(group)].sum())
    grouping = Grouping(groups, list(range(len(groups))))

    def named(group: tuple[int, ...]) -> list[Any]:
        return [record.classes[k] for k in group]

    lines = [(named(step.first), named(step.second), *step[2:]) for step in steps]
    table = pd.DataFrame(lines, numbers[-2::-1] if steps else numbers[:0], list(merging.Step._fields))
    table = table.astype({"overlap": float, "valley": float}).assign(one_cluster=table.index >= likeliest)
    return Clusters(record, grouping, chances, table, None if new is None else grouping.summed(new, 1))
