"""The methods section, written from the fit."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
from scipy import sparse

from bayesmix.data.rows import SUBJECT, UNLABELLED
from bayesmix.findings import thresholds
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.weights import Weights
from bayesmix.record.record import Record
from bayesmix.report import call, choice, markup, priors, structure
from bayesmix.report.families import described
from bayesmix.report.study import Selection, Study
from bayesmix.report.wording import class_title, counted, joined
from bayesmix.summaries.criteria.criteria import PENALISED

_SOFTWARE = {"NumPyro": "numpyro", "JAX": "jax", "NumPy": "numpy", "SciPy": "scipy", "ArviZ": "arviz"}
_ENGINES = {"NUTS": "the No-U-Turn sampler", "Gibbs": "Gibbs sampling", "SVI": "variational inference"}
_MAX_BLOCKS = 12


def headline(study: Study) -> str:
    record = study.record
    columns = f" and {counted(len(record.modelled), 'variable')}" if record.parts else ""
    return (
        f"{counted(record.n_components, 'class')} from {counted(record.n_rows, record.noun)}{columns}, "
        f"by {_engine_name(record)}"
    )


def section(study: Study) -> Iterator[str]:
    record = study.record
    yield markup.paragraph(*_model(record), *_sample(record))
    yield markup.paragraph(*_selection(study), *_criteria(study), *_estimation(study))
    yield markup.paragraph(*_further_analyses(study), _software(record))
    if record.engine.uses_prior:
        yield from priors.table(record)
    yield markup.text("h3", "To repeat it")
    yield markup.text("pre", study.command or call.python(study))
    yield markup.element("div", markup.bullets(map(study.shown, record.binding.description)), style="note")


def _engine_name(record: Record) -> str:
    if not record.engine.has_posterior:
        return "the posterior mode" if record.engine.uses_prior else "maximum likelihood"
    return _ENGINES.get(record.engine.name, record.engine.name)


def _model(record: Record) -> Iterator[str]:
    size = "an unknown number of classes" if record.unknown_k else counted(record.n_components, "class")
    rows = counted(record.n_rows, record.noun)
    if (weights := record.binding.weights) is None:
        yield f"We fitted a mixture model with {size} to {rows}, written as the NumPyro program {record.model!r}."
        return
    if SUBJECT in record.rows.fields:
        rows += f" with {counted(len(record.rows.fields[SUBJECT]), 'measurement')}, each subject being in one class"
    yield f"We fitted a mixture model with {size} to {rows}."
    yield from _blocks(record.binding)
    yield from structure.sentences(record)
    yield _weights(record, weights)


def _blocks(binding: Binding) -> Iterator[str]:
    """A sentence for each set of like classes. Independent blocks that are described alike share a clause."""
    alike: dict[tuple[int, ...], dict[tuple[str, int | None], list[str]]] = {}
    for number, (block, part) in enumerate(zip(binding.choices, binding.parts, strict=True)):
        if block.group:  # like the first group's
            continue
        joint = (part.family.joint or part.family.given_total) and len(block.columns) > 1
        key = described(block.family, len(block.columns)), number if joint else None
        alike.setdefault(block.components, {}).setdefault(key, []).extend(block.columns)
    for components, blocks in alike.items():
        everywhere = len(components) == len(binding.classes)
        where = "each class" if everywhere else joined(class_title(binding.classes[k]) for k in components)
        clauses = [
            f"{joined(columns)}{'' if len(columns) == 1 else ' independently' if joint is None else ' jointly'} {how}"
            for (how, joint), columns in list(blocks.items())[:_MAX_BLOCKS]
        ]
        if len(blocks) > _MAX_BLOCKS:
            clauses.append(f"and {counted(len(blocks) - _MAX_BLOCKS, 'more block')} as listed below")
        yield f"Within {where}, we modelled {'; '.join(clauses)}."
    if any(len(blocks) > 1 for blocks in alike.values()):
        yield "These were taken as independent of each other within a class."


def _weights(record: Record, weights: Weights) -> str:
    if weights.written.columns or not record.engine.uses_prior or (record.n_components == 1 and not record.unknown_k):
        return ""
    if weights.learned:
        return f"The classes' shares had a {weights.prior_name} prior, whose concentration had a prior of its own."
    concentration = joined((f"{value:g}" for value in np.ravel(weights.concentration)), 20)
    sentence = f"The classes' shares had a {weights.prior_name} prior with concentration {concentration}."
    if record.unknown_k:
        prior: Any = getattr(record.model, "k_prior", ())
        sentence += (
            f" The number of components had a prior on 1 to {len(prior)} with mean "
            f"{np.arange(1, len(prior) + 1) @ prior:.1f}, and the classes described are those of the most probable "
            "number of occupied ones."
        )
    return sentence


def _sample(record: Record) -> Iterator[str]:
    rows = record.rows
    if record.parts and not sparse.issparse(y := rows.fields["y"]):
        # A column with one value for each subject is blank in its other rows.
        seen, once = (
            (~np.isnan(y)).sum(0),
            np.isin(record.binding.schema.names, record.binding.schema.recording.per_subject),
        )
        n_cells = np.where(once, len(rows), len(y)).sum()
        if n_gaps := n_cells - seen.sum():
            count = "" if record.full_data else f" ({n_gaps:,}, or {n_gaps / n_cells:.1%} of the cells)"
            yield f"Missing values{count} were taken as missing at random and integrated out; no row was dropped."
    if n_known := int((rows.label != UNLABELLED).sum()):
        yield f"The class of {counted(n_known, record.noun)} was known."
    if (sampling := record.design) is not None:
        survey = sampling.survey
        design = [
            survey.weights and f"the sampling weights {survey.weights}",
            survey.strata and f"{len(set(sampling.stratum.tolist())):,} strata ({survey.strata})",
            survey.clusters and f"{len(sampling.stratum):,} primary sampling units ({survey.clusters})",
        ]
        yield f"The survey design had {joined(filter(None, design)) or 'equal weights'}."
        yield "We used the weighted pseudo-likelihood, and intervals come from the design's sandwich variance."
    elif record.full_data:
        yield f"The fit used every row. Classification and checks use a weighted sample of {len(rows):,}."
    elif (rows.weight != 1).any():
        yield f"The {record.noun}s had frequency weights that sum to {rows.weight.sum():,.6g}."


def _estimation(study: Study) -> Iterator[str]:
    record, found = study.record, study.record.diagnostics
    (n_chains, n_draws), several = record.unconditional.draws.shape, record.unconditional.n_components > 1
    if not record.engine.has_posterior:
        yield f"The estimates are {'the posterior mode' if record.engine.uses_prior else 'by maximum likelihood'}."
        if several:
            yield f"The search climbed from many starts, of which {found.replicated:,} reached the reported optimum."
        log_likelihood = record.draws.stats["total_log_likelihood"][0, 0]
        yield f"The log-likelihood was {log_likelihood:,.2f}, with {counted(record.draws.target.n_free, 'parameter')}."
        source = "the sandwich estimator" if record.sampling else "the observed information"
        yield f"We give {study.interval}s from {source} and the delta method."
    else:
        if record.engine.has_chains:
            draws = f"{counted(n_chains, 'chain')} of {n_draws:,} draws after warm-up"
            if record.stacked:
                draws = f"{n_chains * n_draws:,} draws resampled from the chains by their stacking weights"
            yield f"We sampled the posterior by {_engine_name(record)}, with {draws}."
            if (found.optima["mass"] >= thresholds.REAL_MASS).sum() > 1:
                yield "Its modes were sampled apart, weighed by bridge sampling, and pooled by those weights."
            yield f"R-hat was at most {found.max_rhat:.3f}, and effective sample sizes at least {found.min_ess:,.0f}."
        else:
            yield f"We approximated the posterior by {_engine_name(record)}, and took {n_draws:,} draws."
            yield f"The approximation's Pareto k was {found.pareto_k:.2f}."
        yield "Draws were relabelled to undo label switching before they were summarised." if several else ""
        yield "Their spread was set to that of the sandwich estimator." if record.sampling else ""
        yield f"We give posterior means with central {study.interval}s."
    if record.engine.uses_prior:
        yield "The priors are in the table below."
    if not found.ok:
        yield "The diagnostics raised doubts about this fit, which are listed at the top of the report."


def _selection(study: Study) -> Iterator[str]:
    if (selection := study.selection) is None:
        return
    records = [fit.record for fit in selection.fits.values()]
    sizes = sorted({record.n_components for record in records if not record.unknown_k})
    span = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 2 and np.ptp(sizes) < len(sizes) else joined(sizes, 20)
    among = f" with {span} {'class' if sizes == [1] else 'classes'}" if sizes else ""
    compared = f"{counted(len(records), 'model')}{among}"
    if study.screened is not None:
        tried = study.screened["n_components"]
        yield (
            f"We screened {counted(len(tried), 'model')} with {tried.min()} to {tried.max()} classes, of different "
            "families and forms, by maximum likelihood. Among those within 10 of the lowest BIC, we chose the simplest "
            "whose elpd, by Akaike's estimate, was within 4, or two standard errors, of the best."
        )
        yield "The diagnostics rejected that one, so the next in line were fitted too." * (len(records) > 1)
    elif len(records) > 1:
        yield from _comparison(study, selection, compared)
    if study.enumeration is not None and "lmr_p" in study.enumeration and study.enumeration["lmr_p"].notna().any():
        yield "We give the adjusted Lo-Mendell-Rubin test of each against one class fewer."
    if study.given_enumeration is not None and "blrt_p" in study.given_enumeration:
        yield "Each was also tested against one class fewer by the parametric bootstrap of the likelihood ratio."


def _comparison(study: Study, selection: Selection, compared: str) -> Iterator[str]:
    criterion = selection.table.attrs.get("criterion", "")
    yield f"We compared {compared} by {choice.CRITERIA.get(criterion, criterion)}."
    if selection.table["recommended"].to_dict().get(study.chosen):
        if criterion in PENALISED:
            passed_over = ", among those with no collapsed class" if study.chosen != selection.table.index[0] else ""
            yield f"We chose the one with the lowest value{passed_over}."
        else:
            yield "Of those whose elpd was within 4, or two standard errors, of the best, we chose the simplest."


def _criteria(study: Study) -> Iterator[str]:
    if study.record.design is not None and (study.selection is not None or study.enumeration is not None):
        yield (
            "The information criteria allow for the design, after Lumley and Scott (2015). To minus twice the "
            "pseudo-log-likelihood, AIC adds 2d for each parameter and BIC adds d log(n / d), where d is the model's "
            "mean design effect: the variance of its score under the design, relative to that in a simple random "
            "sample, and at least 1. Parameters on a boundary counted with the largest of the classes' Kish effects."
        )


def _further_analyses(study: Study) -> Iterator[str]:
    if study.dependence is not None and not isinstance(study.dependence, str):
        bootstrap = (
            f", with p-values from {study.n_simulated} parametric bootstrap samples" if study.n_simulated else ""
        )
        yield f"Local independence was checked by bivariate residuals{bootstrap}."
    if study.outcomes:
        how = "within each posterior draw" if study.record.engine.has_posterior else "by the BCH method"
        yield f"The classes were compared on {joined(study.outcomes)}, with classification error corrected {how}."
    if any(own.survival is not None for own in study.outcomes.values()):
        yield "For times to an event, those weights gave Kaplan-Meier curves and a Cox regression with robust errors."
    if study.predictors is not None:
        yield (
            "Class membership was regressed on covariates by the two-step method (Bakk and Kuha 2018), which held the "
            "classes fixed and carried their uncertainty through."
        )


def _software(record: Record) -> str:
    """A saved fit may have been made with other versions, so these are said to be the report's."""
    others = joined(f"{name} {version(package)}" for name, package in _SOFTWARE.items())
    return (
        f"The analysis used bayesmix, on its {'native' if record.backend == 'native' else 'XLA'} back end with seed "
        f"{record.seed}. This report was written by bayesmix {version('bayesmix')} on Python "
        f"{platform.python_version()}, with {others}."
    )
