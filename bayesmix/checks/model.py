"""Findings about a model that asks for what can't be had: parameters that nothing identifies, or priors under EM."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from bayesmix.checks.components import fewer_components
from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.engines.base import Engine
from bayesmix.findings import Finding, Kind, Severity, UseEngine, UseFamily, thresholds
from bayesmix.findings.remedies import BY_GIBBS, BY_NUTS, INDEPENDENT_COLUMNS, POSTERIOR_MODE
from bayesmix.models.binding import Binding
from bayesmix.models.specs import Model
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import tabulate
from bayesmix.text import FEWER_COMPONENTS, OWN_BLOCK, listing

_MAX_RIDGE_SIZE = 200  # parameters, each of which costs two passes over the rows
_ARBITRARY = f"Predictions hold, but the components are arbitrary. Use {FEWER_COMPONENTS} or more columns."


def findings(model: Model, binding: Binding, rows: Rows, engine: Engine) -> Iterator[Finding]:
    """Those that need no fit."""
    if binding.parts and not sparse.issparse(binding.table):
        counted = rows.positive
        yield from _never_together(binding, counted)
        yield from _rounded_onto_atoms(binding, counted)
        yield from _too_many_factors(binding)
    yield from _too_few_cells(binding, rows, engine)
    if not engine.uses_prior:
        yield from _ignored_priors(model, binding)
    yield from engine.ignored(binding.target)


def _never_together(binding: Binding, rows: Rows) -> Iterator[Finding]:
    for part in {part.columns: part for part in binding.parts if part.estimates_correlations}.values():
        observed = ~np.isnan(part.cells(rows.fields["y"]))
        if observed.all(1).any():
            continue
        counts = observed.astype(np.float32)
        if len(pairs := np.argwhere(np.triu(counts.T @ counts == 0, 1))):
            names = listing(binding.schema.names[part.columns[d]] for d in pairs[0])
            others = f" (nor {len(pairs) - 1:,} other pairs)" if len(pairs) > 1 else ""
            yield Finding(
                Kind.UNOBSERVED,
                f"No row has both columns {names}{others}, so the data says nothing about their correlation, on "
                f"which imputations rest. Use {INDEPENDENT_COLUMNS.text}, or give each {OWN_BLOCK}.",
                INDEPENDENT_COLUMNS,
                figures={"n_pairs": len(pairs)},
            )


def _rounded_onto_atoms(binding: Binding, rows: Rows) -> Iterator[Finding]:
    """A continuous component loses every row that is rounded to an atom, about as many as land one step away."""
    if binding.groups is not None or (ruled_out := binding.target.ruled_out(rows.fields)) is None:
        return
    for part in (part for part in binding.parts if len(part.columns) == 1 and part.on_whole_line):
        y, lost, step = part.cells(rows.fields["y"])[:, 0], ruled_out[part.components[0]], part.family.scales.resolution
        atoms = np.unique(y[lost]) / step
        beside = ~lost & np.isin(np.round(y / step, 3), np.round([atoms - 1, atoms + 1], 3))
        if (n_rounded := rows.weight @ beside / 2) > max(1, thresholds.ROUNDED_SHARE * rows.weight @ lost):
            yield Finding(
                Kind.ROUNDED,
                f"Column {binding.schema.names[part.columns[0]]!r} is recorded in steps of {step[0]:.3g}, so about "
                f"{n_rounded:,.0f} rows of a continuous component were rounded to values such as {y[lost][0]:g}, which "
                "all count for the discrete one. Its weight is too high. Record more digits, or use discrete families "
                "throughout.",
                figures={"n_rows": n_rounded},
            )
            return


def _too_many_factors(binding: Binding) -> Iterator[Finding]:
    for part in binding.parts:
        n_factors, most = part.factors
        if most < n_factors:
            remedy = UseFamily((), "Gaussian")
            yield Finding(
                Kind.UNIDENTIFIED,
                f"The covariances of {len(part.columns)} columns can identify at most {most} factor(s), and the model "
                f"has {n_factors}. Clusters and predictions hold, but the split into loadings and noise is arbitrary. "
                f"Use fewer factors, or {remedy.text}.",
                remedy,
                figures={"n_factors": n_factors, "identified": most},
            )


def _too_few_cells(binding: Binding, rows: Rows, engine: Engine) -> Iterator[Finding]:
    target = binding.target
    alike = any(len(group) > 1 for group in target.exchangeable)
    free_labels = alike or (rows.label == UNLABELLED).all()
    if target.n_free <= binding.n_cells - 1 or not free_labels or target.unknown_k or target.sparse:
        return
    text = (
        f"The data can't identify this model: it has {target.n_free} parameters, and the table of possible answers "
        f"has {binding.n_cells - 1:.0f} degree(s) of freedom, however many rows there are."
    )
    figures = {"n_parameters": target.n_free, "degrees_of_freedom": binding.n_cells - 1}
    chosen_priors = not binding.parts or any(choice.family.all_priors for choice in binding.choices)
    if engine.uses_prior and chosen_priors and not alike:
        text += " Your priors identify it, so the answers rest on them as well as on the data."
        yield Finding(Kind.UNIDENTIFIED, text, None, Severity.NOTE, figures)
    else:
        yield Finding(Kind.UNIDENTIFIED, f"{text} {_ARBITRARY}", fewer_components(binding), figures=figures)


def ridge(record: Record) -> Iterator[Finding]:
    """A small table of answers may fail to identify a model that has fewer parameters than it has cells.

    Under a posterior that shows as wide intervals. An estimate would look like any other.
    """
    target = record.draws.target
    suspect = record.binding.n_cells < thresholds.FEW_CELLS * target.n_free and target.size <= _MAX_RIDGE_SIZE
    explained = record.diagnostics.has(Kind.UNIDENTIFIED, Kind.EMPTY, Kind.TWINS, Kind.UNCONVERGED)
    if record.engine.has_posterior or not (record.parts and suspect) or explained:
        return
    if tabulate(record, lambda scorer: record.reported(scorer)["pi"], 0.5)["sd"].isna().any():
        text = "The data can't identify this model: the likelihood is just as high for other class sizes."
        yield Finding(Kind.UNIDENTIFIED, f"{text} {_ARBITRARY}", fewer_components(record.binding))


def _ignored_priors(model: Model, binding: Binding) -> Iterator[Finding]:
    """A user's program must state priors, so there they are no request."""

    def ignored(what: str, sampler: UseEngine, them: str) -> Finding:
        text = (
            f"EM maximises the likelihood, and ignores {what}. Use {POSTERIOR_MODE.text} for the posterior mode or "
            f"{sampler.text} for the posterior, or leave {them} out."
        )
        return Finding(Kind.IGNORED, text, POSTERIOR_MODE)

    if not binding.target.smooth:
        yield ignored("shrink=True", BY_GIBBS, "it")
    names = dict.fromkeys(name for choice in binding.choices for name in choice.family.all_priors)
    given = [f"the priors for {listing(names)}"] if names else []
    if (weights := getattr(model, "weights", None)) and weights != weights.default:
        given.append(f"the prior on the weights, {weights!r}")
    if given:
        yield ignored(" and ".join(given), BY_NUTS, "the priors")
