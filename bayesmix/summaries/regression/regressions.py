"""What regressions and gates predict, at given covariates or on a grid along one of them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from bayesmix.backends import traced
from bayesmix.data.links import INITIAL
from bayesmix.data.rows import GATE, GROUP, Rows, group_codes, take_rows
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import ModelError
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.weights import Weights
from bayesmix.record.labelled import component_header
from bayesmix.record.reading import covariate_table, read_rows
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import around_estimate, tabulate
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree
from bayesmix.summaries.regression import responses, subject_effects, subjects
from bayesmix.summaries.regression.subject_effects import SubjectCurve
from bayesmix.text import OWN_BLOCK, listing

_STATISTICS = "mean", "lower", "upper"
_CHUNK_NUMBERS = 2_000_000  # 16 MB, of which a prediction holds several arrays


def predict_response(
    record: Record,
    data: Any,
    along: str | None,
    at: Mapping[str, Any] | None,
    by_component: bool,
    prob: float,
    response: str | None,
) -> pd.DataFrame:
    regressions(record, response)
    table = covariate_table(record, data, along, at)
    if not record.binding.varies:
        return _predict_response(record, table, by_component, prob, response)
    group = group_codes({GROUP: record.binding.schema.design_matrix(GROUP, table)})
    return _by_group(
        record, group, lambda own, at: _predict_response(own, table.iloc[at], by_component, prob, response)
    )


def _by_group(record: Record, group: Array, work: Callable[[Record, Array], pd.DataFrame]) -> pd.DataFrame:
    """`work` for each known group and the positions of its rows, put back in their order."""
    pieces = [work(record.in_group(number), np.flatnonzero(group == number)) for number in np.unique(group)]
    return pd.concat(pieces).iloc[np.argsort(np.argsort(group, kind="stable"))]


def _predict_response(
    record: Record, table: pd.DataFrame, by_component: bool, prob: float, response: str | None
) -> pd.DataFrame:
    response, parts = regressions(record, response)
    random = [part for part in dict.fromkeys(parts.values()) if part.effects]
    of_subjects = bool(random) and record.binding.groups in table and not by_component
    predict = partial(_predicted, table=table, response=response, by_component=by_component)
    thinned = subjects.thinned(record, random) if random or response in record.binding.schema.bounds else record
    figures = predict(thinned, partial(responses.summarise, prob=prob, of_subjects=of_subjects))

    def means(scorer: Scorer) -> Array:
        found = predict(record.at(scorer), lambda curves, shares: responses.mean_response(curves, shares).T)
        return found.reshape(-1, len(scorer.permutation)).T

    if not (record.engine.has_posterior or of_subjects):
        with record.computing():
            estimates = around_estimate(record).of(means, jointly=False)
        lows, highs = zip(*(part.linear.mean_range for part in parts.values()), strict=True)
        figures[..., 1:3] = estimates.ends_within(min(lows), max(highs), prob).reshape(*figures.shape[:2], 2)
    columns = (
        component_header([record.classes[k] for k in parts], responses.COLUMNS) if by_component else responses.COLUMNS
    )
    return pd.DataFrame(figures.reshape(len(table), -1), table.index, columns)


def _predicted(
    record: Record, reduce: Callable[[list[Any], Array], Array], table: pd.DataFrame, response: str, by_component: bool
) -> Array:
    """[rows, components or 1, any]. `reduce` takes some rows' curves and their shares [curves, S, B] to [B, any]."""
    parts, binding, reported = regressions(record, response)[1], record.binding, record.reported()
    bounds = binding.schema.bounds.get(response)
    random = [part for part in dict.fromkeys(parts.values()) if part.effects]
    fields = {name for part in parts.values() for name in part.design_fields}
    designs = {name: binding.schema.design_matrix(name, table) for name in fields}
    limits = [np.broadcast_to(np.ravel(bound), len(table)) for bound in bounds.at(bounds.read(table))] if bounds else []

    def within(curve: Any, rows: Array) -> Any:
        return curve._replace(bounds=tuple(limit[rows] for limit in limits)) if limits else curve

    def effects_of(history: Rows) -> list[Any]:
        with record.computing():
            return [subject_effects.posterior(part, record.scorer, history) for part in random]

    def curves(rows: Array, posteriors: list[Any], owner: Array) -> dict[int, Any]:
        """Each component's regression, for rows whose subjects are at positions `owner` of the `posteriors`."""
        own = take_rows(designs, rows)
        found = {
            k: within(responses.Curve.at(part, own, part.of_component(reported, k)), rows) for k, part in parts.items()
        }
        for part, effects in zip(random, posteriors, strict=True):
            whitened = own[part.latents.field][:, :-1] @ part.random.basis
            found |= {k: SubjectCurve(found[k], effect.take(owner), whitened) for k, effect in effects.items()}
        return found

    def alone(rows: Array) -> Array:
        certain, found = np.ones((1, record.n_draws, len(rows))), curves(rows, of_nobody, np.zeros(1, int))
        return np.stack([reduce([curve], certain) for curve in found.values()], 1)

    size = subjects.work(record, random)
    if by_component:
        of_nobody = effects_of(subjects.without_history(record))
        return _in_chunks(size, alone, len(table))
    known, owner = subjects.behind(record, table, response, recall=bool(random))
    components = range(len(binding.classes))
    constants = {k: _constant(record, k, response) for k in components if k not in parts}

    order = np.argsort(owner, kind="stable")
    starts = np.searchsorted(owner[order], np.arange(len(known) + 1))

    def together(places: Array) -> Array:
        """The rows of a run of subjects. What is known of each is worked out once, however many rows it has."""
        history, their = known.take(places), order[starts[places[0]] : starts[places[-1] + 1]]
        posteriors, members = effects_of(history), subjects.responsibilities(record, history)

        def summarise(chunk: Array) -> Array:
            rows, subject = their[chunk], owner[their[chunk]] - places[0]
            found = curves(rows, posteriors, subject) | {k: within(constant, rows) for k, constant in constants.items()}
            return reduce([found[k] for k in components], members[..., subject])

        return _in_chunks(size, summarise, len(their))

    return _in_chunks(size, together, len(known))[np.argsort(order), None]


def random_effects(record: Record, data: Any, prob: float, response: str | None) -> pd.DataFrame:
    rows = read_rows(record, data)
    if not record.binding.varies:
        return _random_effects(record, rows, prob, response)
    return _by_group(
        record, group_codes(rows.fields), lambda own, at: _random_effects(own, rows.take(at), prob, response)
    )


def _random_effects(record: Record, rows: Rows, prob: float, response: str | None) -> pd.DataFrame:
    response, parts = regressions(record, response)
    random = [part for part in dict.fromkeys(parts.values()) if part.effects]
    if not random:
        raise ModelError(f'{response!r} has no random effects. Fit a formula such as "y ~ t + (1 + t | id)".')
    record = subjects.thinned(record, random)
    terms = list(dict.fromkeys(term for part in random for term in part.random.terms))

    def summarise(positions: Array) -> Array:
        return subjects.summarise_effects(record, random, rows.take(positions), terms, prob)

    columns = pd.MultiIndex.from_product([terms, subjects.COLUMNS], names=["term", None])
    return pd.DataFrame(_in_chunks(subjects.work(record, random), summarise, len(rows)), rows.index, columns)


def class_probabilities(
    record: Record, data: Any, along: str | None, at: Mapping[str, Any] | None, prob: float
) -> pd.DataFrame:
    require_gate(record, any_formula=True)
    schema, weights = record.binding.schema, cast(Weights, record.binding.weights)
    if (
        schema.by
        and data is None
        and along is None
        and len(weights.columns) == len(schema.links.columns[-1:] if schema.links else ()) + 1
    ):
        along = schema.by.name
    table = covariate_table(record, data, along, at)
    fields, index = {name: schema.design_matrix(name, table) for name in weights.formulas}, table.index
    if schema.groups in table and along is None and (subjects := schema.subjects(table)):
        fields, index = take_rows(fields, np.unique(subjects.codes, return_index=True)[1]), subjects.index
    _, first, kind = np.unique(np.hstack(list(fields.values())), axis=0, return_index=True, return_inverse=True)

    def summarise(rows: Array) -> Array:
        features = weights.features(take_rows(fields, first[rows]))

        def entries(scorer: Scorer) -> Array:
            raw = _class_probabilities(weights, scorer.params, features) * np.ones(len(rows))
            return np.take_along_axis(raw, scorer.permutation[..., None], 1).swapaxes(1, 2).reshape(len(raw), -1)

        return tabulate(record, entries, prob)[list(_STATISTICS)].to_numpy().reshape(len(rows), -1)

    figures = _in_chunks(record.permutation.size, summarise, len(first))[kind.ravel()]
    return pd.DataFrame(figures, index, component_header(record.classes, _STATISTICS))


@traced
def _class_probabilities(weights: Weights, params: Params, features: Tree) -> Tensor:
    return jax.vmap(lambda draw: weights.probabilities(draw, features))(params)


def require_gate(record: Record, any_formula: bool = False) -> None:
    record.binding.require_families("A gate", "posterior")
    designs, links = record.binding.schema.designs, record.binding.schema.links
    if GATE in designs or (any_formula and {GROUP, INITIAL} & designs.keys()):
        return
    if links and links.waves:
        raise ModelError(
            "A chain has no gate. See transitions(), and the variables `initial` and `transition` of summary()."
        )
    if GROUP in designs:
        raise ModelError("The model has no gate. class_probabilities() gives the class sizes in each known group.")
    raise ModelError('The class probabilities are `pi` in every row. Fit with weights=bm.Gated("~ x") to vary them.')


def regressions(record: Record, response: str | None) -> tuple[str, dict[int, Part]]:
    """The response's name, and the part that describes it in each component."""
    found: dict[str, dict[int, Part]] = {}
    record.binding.require_families("A regression's response", "posterior")
    for choice, part in zip(record.binding.choices, record.parts, strict=True):
        if part.is_regression:
            found.setdefault(choice.columns[0], {}).update(dict.fromkeys(part.components, part))
    if not found:
        raise ModelError('The model has no response. Fit bm.Regression("y ~ x"), or fill gaps with impute().')
    response = next(iter(found)) if response is None and len(found) == 1 else response
    if response not in found:
        raise ModelError(f"Pass response= as one of {listing(found)}, not {response!r}.")
    return response, dict(sorted(found[response].items()))


def _constant(record: Record, k: int, response: str) -> responses.Constant:
    """The response's distribution in a component that has no regression for it."""
    pairs = zip(record.binding.choices, record.parts, strict=True)
    choice, part = next(pair for pair in pairs if k in pair[0].components and response in pair[0].columns)
    if len(choice.columns) > 1:
        raise ModelError(
            f"{choice.family!r} describes {response!r} together with other columns. Give it {OWN_BLOCK}, "
            "or pass by_component=True for the regressions alone."
        )
    place = np.searchsorted(part.components, record.permutation[:, k])
    with record.computing():
        return responses.Constant.of(part, record.draws.flat, place, not record.engine.has_posterior)


def _in_chunks(size: int, summarise: Callable[[Array], Array], n_rows: int) -> Array:
    """`size` is how many numbers a row takes."""
    n_chunks = min(n_rows, 1 + n_rows * size // _CHUNK_NUMBERS)
    return np.concatenate([summarise(rows) for rows in np.array_split(np.arange(n_rows), n_chunks)])
