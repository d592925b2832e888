"""The methods of a fit that describe, name and check its classes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from bayesmix.analysis.diagnostics import Finding
from bayesmix.errors import ModelError, listing, require_between, require_count
from bayesmix.result import dependence, profiles
from bayesmix.result.base import HasRecord
from bayesmix.result.classification import Classification, classification


class Classes(HasRecord):
    """After EM, intervals come from the curvature, and are NaN at a boundary."""

    def classification(self, *, prob: float = 0.89) -> Classification:
        """The classes' sizes, and how often a row would be assigned to the wrong one.

        Parameters
        ----------
        prob : float, default 0.89
            The mass of the central intervals.

        Returns
        -------
        Classification
            `entropy`, `sizes`, `mean_probabilities` and `errors`.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.classification().sizes["assigned"].tolist()
        [175, 97]
        """
        require_between("prob", prob, 0, 1)
        return classification(self.record, prob)

    def profiles(self, *, means: bool = False, prob: float = 0.89) -> pd.DataFrame:
        """Each class's mean of each number and probability of each answer, in the table's order.

        Parameters
        ----------
        means : bool, default False
            Give an item with ordered levels one line, its mean. Levels that are not numbers count 1, 2, ...
        prob : float, default 0.89
            The mass of the central intervals.

        Returns
        -------
        DataFrame
            A line for each `item` and `level`; a regression has one for each term. `table[k]` has the `mean`, `lower`
            and `upper` for component k.

        Examples
        --------
        >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), "em", progress=False)
        >>> fit.profiles()[0].loc["waiting"].round().to_numpy()
        array([[80., 79., 81.]])
        """
        require_between("prob", prob, 0, 1)
        return profiles.table(self.record, means, prob)

    def local_dependence(self, bootstrap: int = 199) -> pd.DataFrame:
        """The bivariate residual of each pair of columns that the model holds independent within a class.

        A residual is Pearson's chi-squared of the pair's table against the model's, over its degrees of freedom.
        Measurements are cut at each class's quartiles.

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
        require_count("bootstrap", bootstrap, 0)
        return dependence.table(self.record, bootstrap)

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
        record, old = self.record, self.record.classes
        new = _new_names(old, names)
        renamed = {repr(before): repr(after) for before, after in zip(old, new, strict=True)}
        findings = tuple(_with_names(finding, renamed) for finding in record.diagnostics.findings)
        binding: Any = record.binding
        diagnostics = replace(record.diagnostics, findings=findings)
        return type(self)(replace(record, binding=replace(binding, classes=new), diagnostics=diagnostics))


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


def _with_names(finding: Finding, renamed: dict[str, str]) -> Finding:
    """A finding about single components begins by listing them."""
    name = "|".join(map(re.escape, sorted(renamed, key=len, reverse=True)))
    if (start := re.match(rf"Components? (?:(?:{name})(?:, | and )?)+", finding.message)) is None:
        return finding
    listed = re.sub(name, lambda found: renamed[found[0]], start[0])
    return finding._replace(message=listed + finding.message[start.end() :])
