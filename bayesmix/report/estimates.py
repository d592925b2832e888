"""What each class is like: its profile, and in the appendix whatever parameters that leaves out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bayesmix import plot
from bayesmix.data.groups import owners
from bayesmix.data.scales import Scales
from bayesmix.engines.scoring import Scorer
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.report import markup
from bayesmix.report.figures import figure
from bayesmix.report.study import Study
from bayesmix.report.wording import estimates, joined, plain
from bayesmix.runtime.numerics import Array, Params
from bayesmix.summaries.classes import profiles as profile

_MAX_CELLS, _MAX_LINES = 10_000, 1000  # of a profile; one that has more keeps the `_KEPT_LINES` that differ most
_KEPT_LINES = 100
_MAX_PARAMETER_LINES = 150  # of one variable
_MAX_DRAWS = 1000  # of a profile that is cut
_CLASSES_ACROSS = 7  # that fit on a printed page
_LINES_IN_PLOT, _MAX_PLOTS, _MAX_CURVES = 45, 4, 4
_SMALL_PROBABILITY = 0.05  # on average, below which two decimals say too little
_SHORT_NAME = 20


def profiles(study: Study) -> Iterator[str]:
    if not study.record.parts:
        yield figure(f"The classes' parameters, with {study.interval}s.", plot.profiles, study.titled, prob=study.prob)
        yield from _parameters(study, "The parameters")
    else:
        lines = profile.lines(study.titled, study.titled.first, means=True)
        yield from _profile_plots(study, lines)
        yield from _profile_table(study, lines, True, "The profile of each class")
    yield from _data_plots(study)


def appendix(study: Study) -> Iterator[str]:
    if not study.record.parts:
        return
    record = study.titled
    scored = {line.item for line in profile.lines(record, record.first, means=True) if line.kind == profile.SCORE}
    if scored:
        lines = profile.lines(record, record.first, means=False)
        yield from _profile_table(study, lines, False, "The probability of each answer to the ordered items", scored)
    yield from _parameters(study, "The parameters that the profiles don't show")


def _profile_plots(study: Study, lines: list[profile.Line]) -> Iterator[str]:
    """As many as it takes to show every item, unless that is very many."""
    heights = Counter(line.item for line in lines)
    bars = all(line.kind == profile.PROBABILITY for line in lines) and len(lines) > max(
        _LINES_IN_PLOT, 2 * len(heights)
    )
    ends = np.arange(1, len(heights) + 1) if bars else np.cumsum(list(heights.values()))
    n_plots = -(-ends[-1] // _LINES_IN_PLOT)
    caption = f"The profile of each class, with {study.interval}s"
    if n_plots > _MAX_PLOTS:
        yield figure(f"{caption}.", plot.profiles, study.titled, prob=study.prob)
        return
    places = (ends - 1) * n_plots // ends[-1]
    for place in np.unique(places):
        items = [item for item, own in zip(heights, places, strict=True) if own == place]
        text = "The probability of each answer in each class" if bars else caption
        text += f": {items[0]} to {items[-1]}." if n_plots > 1 else "."
        kind = "bars" if bars else "means"
        yield figure(text, plot.profiles, study.titled, items, kind=kind, prob=study.prob)


def _profile_table(
    study: Study, lines: list[profile.Line], means: bool, caption: str, items: set[str] | None = None
) -> Iterator[str]:
    record = study.titled
    kept = [place for place, line in enumerate(lines) if items is None or line.item in items]
    if len(kept) <= min(_MAX_LINES, _MAX_CELLS // record.n_components):
        figures = profile.figures(record, lambda scorer: profile.lines(record, scorer, means), study.prob, None)[kept]
    else:
        caption += f", in the {min(_KEPT_LINES, len(kept))} of {len(kept):,} lines that differ most"
        kept, figures = _most_different(study, lines, kept, means)
    shown = [lines[place] for place in kept]
    # A long question is written once. A short name is repeated, so that each printed page can be read alone.
    labels = [
        [line.label if len(line.item) <= _SHORT_NAME or line.label != before else "", _statistic(line)]
        for line, before in zip(shown, [None, *(line.label for line in shown)], strict=False)
    ]
    heads = ["Item", "Estimate of"]
    if all(label[1] == "mean" for label in labels):
        caption, heads, labels = f"{caption}: means", heads[:1], [label[:1] for label in labels]
    are_probabilities = np.array([line.kind == profile.PROBABILITY for line in shown])
    rare = are_probabilities.any() and np.nanmean(figures[are_probabilities, :, 0]) < _SMALL_PROBABILITY
    styles = [".2f" if is_probability and not rare else None for is_probability in are_probabilities]
    yield from by_class(study, caption, heads, labels, figures, styles)


def _most_different(study: Study, lines: list[profile.Line], among: list[int], means: bool) -> tuple[list[int], Array]:
    """The places of the lines whose classes lie furthest apart, and their figures [lines, K, 3]."""
    record = study.titled
    columns = {column.name: column for column in record.modelled}
    sds = Scales.of(record.rows.fields["y"], record.rows.weight[owners(record.rows.fields)]).sd

    def spread(line: profile.Line) -> float:
        unit = sds[columns[line.item].position] if line.kind == profile.MEAN else 1
        return (np.nanmax(line.values) - np.nanmin(line.values)) / (unit or 1)

    kept = sorted(sorted(among, key=lambda place: -spread(lines[place]))[:_KEPT_LINES])
    names = {(lines[place].label, lines[place].level) for place in kept}
    positions = {columns[lines[place].item].position for place in kept}

    def chosen(scorer: Scorer) -> list[profile.Line]:
        return [line for line in profile.lines(record, scorer, means, positions) if (line.label, line.level) in names]

    return kept, profile.figures(record, chosen, study.prob, _MAX_DRAWS)


def _statistic(line: profile.Line) -> str:
    if line.kind == profile.PROBABILITY:
        return f"P({plain(line.level)})"
    return str(line.level) if line.kind == profile.COEFFICIENT else "mean"


def by_class(
    study: Study, caption: str, heads: list[str], labels: Sequence[list[str]], figures: Array, styles: Sequence[Any]
) -> Iterator[str]:
    """Tables with a column for each class, of `figures` [lines, K, 3]."""
    caption += f", with {study.interval}s." if (figures[..., 1] < figures[..., 2]).any() else "."
    if (np.isfinite(figures[..., 0]) & np.isnan(figures[..., 1])).any():
        caption += " An estimate has no interval if it is at a boundary, or if its error could not be measured."
    cells = [estimates(own, style) for own, style in zip(figures, styles, strict=True)]
    for own in np.array_split(np.arange(len(study.titles)), -(-len(study.titles) // _CLASSES_ACROSS)):
        across = slice(own[0], own[-1] + 1)
        rows = ([*label, *line[across]] for label, line in zip(labels, cells, strict=True))
        yield markup.table(caption, [*heads, *study.titles[across]], rows, range(len(heads)))
        caption = "The same, for more classes."


def _parameters(study: Study, caption: str) -> Iterator[str]:
    record = study.titled
    entries, too_large = _unshown_entries(record)

    def flat(scorer: Scorer) -> Array:
        values = record.reported(scorer)
        shown = np.dstack([record.by_component(name, values[name])[..., kept] for name, kept in entries.items()])
        return shown.swapaxes(1, 2).reshape(len(shown), -1)

    if entries:
        figures = tabulate(record, flat, study.prob)[profile.STATISTICS].to_numpy().reshape(-1, record.n_components, 3)
        labels = np.concatenate([np.array(record.entry_names(name))[kept] for name, kept in entries.items()])
        common = np.isclose(figures[..., 0], figures[:, :1, 0], 1e-9, 0).all(1) & (record.n_components > 1)
        if not common.all():
            own = [[label] for label in labels[~common]]
            yield from by_class(study, caption, ["Parameter"], own, figures[~common], [None] * len(own))
        if common.any():
            rows = ([label, *estimates(own[:1])] for label, own in zip(labels[common], figures[common], strict=True))
            caption = f"The parameters that are common to the classes, with {study.interval}s."
            yield markup.table(caption, ["Parameter", "Estimate"], rows)
    if too_large:
        yield markup.note(f"Too large to print: {joined(too_large)}. The fit's summary has every parameter.")


def _unshown_entries(record: Record) -> tuple[Params, list[str]]:
    """The flat places of each variable's entries that are worth a line, and the variables that have too many."""
    first = record.reported(record.first)
    profiled = [line.values for line in profile.lines(record, record.first, means=False)] if record.parts else []
    shown = np.unique(np.array(profiled, np.float32))
    entries, too_large = {}, []
    for name in record.binding.variables:
        values = record.by_component(name, first[name])[0].T.astype(np.float32)
        # Entries that are zero by construction say nothing, and nor do those that a profile has given.
        wanted = (np.nan_to_num(values) != 0).any(1) & ~(np.isin(values, shown) | np.isnan(values)).all(1)
        if name.rpartition(".")[2] == "cov" and first[name].ndim == 4:  # it is symmetric
            has_sds = f"{name.removesuffix('cov')}sigma" in first
            wanted &= np.triu(np.ones(first[name].shape[2:], bool), int(has_sds)).ravel()
        if (record.parts and name in record.parts[0].of_weights) or not wanted.any():
            continue
        if wanted.sum() > _MAX_PARAMETER_LINES:
            too_large.append(name)
        else:
            entries[name] = np.flatnonzero(wanted)
    return entries, too_large


def _data_plots(study: Study) -> Iterator[str]:
    """The data under the classes, in whichever way suits the model."""
    fit, record = study.thinned, study.record
    lines = profile.lines(study.titled, study.titled.first, means=True) if record.parts else []
    responses = list(dict.fromkeys(line.item for line in lines if line.kind == profile.COEFFICIENT))[:_MAX_CURVES]
    if record.binding.groups is not None:
        caption = "Each class's fitted and observed course in each outcome, with any other covariate at its middle."
        yield figure(caption, plot.trajectories, fit, prob=study.prob)
    elif responses:
        for response in responses:
            caption = f"Each class's regression of {response}, with any other covariate at its middle."
            yield figure(caption, plot.curves, fit, response=response, prob=study.prob)
    elif measured := [column.name for column in record.modelled if column.domain.continuous]:
        if len(measured) == 1:
            yield figure(
                "The data under the fitted density of each class.", plot.density, fit, measured[0], prob=study.prob
            )
        else:
            yield figure(f"The {study.noun}s in their classes' colours. Doubtful ones are ringed.", plot.clusters, fit)
    if record.binding.groups is None:
        yield figure("Each class's survival curve.", plot.survival, fit, prob=study.prob)
