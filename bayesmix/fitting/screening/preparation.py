"""From the arguments of `bm.cluster` to a screener, and the K that it may try."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.align import Roster
from bayesmix.data.annotations import coded, known_labels, read_weights
from bayesmix.data.groups import Subjects
from bayesmix.data.schema import require_columns
from bayesmix.data.screen.visits import per_subject
from bayesmix.data.survey import Sampling, Survey
from bayesmix.data.table import as_table, has_index, row_index
from bayesmix.errors import DataError, ModelError, require_count
from bayesmix.families import Columns
from bayesmix.families.columns import require_family
from bayesmix.fitting.design import without_design
from bayesmix.fitting.intake import Annotations
from bayesmix.fitting.screening.candidates import Menu, is_recorded
from bayesmix.fitting.screening.trials import Screener
from bayesmix.models.mixture.spec import MAX_COMPONENTS, Mixture
from bayesmix.models.mixture.weights import Weights
from bayesmix.runtime import computing
from bayesmix.text import SELECT, listing

_SCREENED_CELLS, _MIN_SCREENED_ROWS, _MAX_SCREENED_ROWS = 200_000, 3000, 20_000  # each trial reads them all


def read_k(k: Any) -> Sequence[int]:
    """Sorted. None leaves the top open."""
    if k is None:
        return range(1, MAX_COMPONENTS + 1)
    ks = list(k) if isinstance(k, Iterable) and not isinstance(k, str) else [k]
    if not ks:
        raise ModelError("k is empty. Give the numbers of components to try, such as k=range(1, 10).")
    for one in ks:
        require_count("Each k", one, most=MAX_COMPONENTS)
    return sorted(set(map(int, ks)))


def read_families(families: Any) -> tuple[Any, ...]:
    given = () if families is None else tuple(families) if isinstance(families, list | tuple) else (families,)
    for family in given:
        if not isinstance(family, Columns):
            require_family(family)
    return given


def prepare(
    data: Any, given: Annotations, weights: Weights | None, families: tuple[Any, ...], ks: Sequence[int], backend: str
) -> tuple[Screener, Sequence[int]]:
    """The screener of all rows or of a sample, and the K that the known labels leave."""
    if weights and weights.linked:
        raise ModelError(f"cluster chooses among models of independent rows. Under {weights!r}, choose K by {SELECT}.")
    table = as_table(data)
    index = row_index(table)
    reserved = weights.columns if weights else []
    reserved += [given.groups] if isinstance(given.groups, str) else []
    if reserved:
        require_columns(table, reserved)
    sampling = None
    # The screener keeps the design, so that it can take a sample of the rows.
    if (survey := given.survey) is not None and survey != Survey():
        whole, _, weighted = without_design(Mixture(1), table, survey, given.groups)
        sampling = Sampling.of(survey, whole, None if given.groups is None else Subjects.of(whole[given.groups]))
        given = given._replace(sample_weight=weighted / weighted[weighted > 0].mean(), survey=None)
        table = table.drop(columns=[name for name in survey.columns if name not in reserved])
    if len(set(reserved)) == table.shape[1]:
        raise DataError(f"The data has only {listing(reserved)}. Add the columns to cluster on.")

    def menu_of(n_rows: float, once: Collection[str] = ()) -> Menu:
        if not (recorded := [family for family in families if is_recorded(family)]):
            return Menu.of(table, reserved, n_rows, once).offering(families)
        with computing():
            bound = [
                Mixture(1, own, weights=weights)._bind(table, given.sample_weight, groups=given.groups)[0]
                for own in families
            ]
        if any(
            (own.schema.instruments, own.schema.errors) != (bound[0].schema.instruments, bound[0].schema.errors)
            for own in bound
        ):
            raise ModelError(
                f"{recorded[0]!r} says how the data was recorded, which is the same whatever the model. Give every "
                "one of the families the same errors, bounds and bins."
            )
        return Menu.as_recorded(families[0], bound[0].choices, n_rows).offering(families[1:])

    if given.groups is not None:
        once = per_subject(table.drop(columns=reserved), Subjects.of(table[given.groups]))
        menu = menu_of(len(index), once)
        return Screener(menu, table, given, weights, backend, ks[0], sampling), ks
    roster = Roster(index, None, table if isinstance(table, pd.DataFrame) else None, has_index(data))
    weight = None if given.sample_weight is None else read_weights(given.sample_weight, roster)
    known = None if given.labels is None else known_labels(given.labels, roster)
    menu = menu_of(len(index) if weight is None else weight.sum())
    if known is not None:
        n_known = len(coded(known, ks[-1])[1])
        ks = [k for k in ks if k >= n_known]
    size = int(np.clip(_SCREENED_CELLS // table.shape[1], _MIN_SCREENED_ROWS, _MAX_SCREENED_ROWS))
    sample = None if len(index) <= size else np.sort(np.random.default_rng(0).choice(len(index), size, replace=False))
    rows = slice(None) if sample is None else sample
    if sample is not None:
        table = table.iloc[sample] if isinstance(table, pd.DataFrame) else table[sample]
        sampling = sampling and sampling.take(sample)
    given = Annotations(None if weight is None else weight[rows], None if known is None else known.to_numpy()[rows])
    return Screener(menu, table, given, weights, backend, ks[0], sampling, sample), ks
