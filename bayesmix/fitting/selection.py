"""`bm.select`: fit several models, and recommend the simplest that predicts about as well as any."""

import html
import textwrap
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from jax.sharding import Mesh

from bayesmix.analysis.mixing import measure_mixing
from bayesmix.engines.base import Engine
from bayesmix.errors import ModelError, require_count, warn
from bayesmix.fitting.arguments import Model, as_engine, require_model
from bayesmix.fitting.fit import Fit
from bayesmix.fitting.intake import Annotations
from bayesmix.fitting.pipeline import bind, run
from bayesmix.fitting.ranking import PENALISED, choose_criterion, doubt_about, rank, score
from bayesmix.fitting.same_data import require_same_data
from bayesmix.result.refits import JobProgress
from bayesmix.runtime.devices import Placement

_NEGLIGIBLE_ELPD = 4.0  # below this, the standard error of a difference is itself unreliable (Sivula et al. 2020)
_DIGITS = {"weight": 2, "max_rhat": 3, "loglik_rhat": 3, "min_ess": 0}


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """`table` is that of `bm.compare` with each fit's diagnostics, and `fits` is keyed like its index.

    `best` is the recommended fit, which need not be the table's first. `reason` says why.
    """

    table: pd.DataFrame
    fits: dict[Any, Fit]
    best: Fit
    reason: str

    def formatted(self) -> pd.DataFrame:
        """`table` as text, rounded for reading."""
        table = self.table.drop(columns=["ok", "recommended"])
        for name in table.select_dtypes(float):
            table[name] = table[name].map(f"{{:.{_DIGITS.get(name, 1)}f}}".format)
        return table

    def __repr__(self) -> str:
        return f"{textwrap.fill(self.reason, 100)}\n\n{self.formatted().to_string(line_width=140)}"

    def _repr_html_(self) -> str:
        table = self.formatted().to_html(escape=True, border=0)
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(self.reason)}</p>{table}</div>'


def select(
    models: Iterable[Model] | Mapping[Any, Model],
    data: Any,
    engine: str | Engine | None = None,
    *,
    criterion: str | None = None,
    seed: int = 0,
    sample_weight: Any = None,
    labels: Any = None,
    groups: str | None = None,
    progress: bool = True,
    mesh: Mesh | None = None,
    precision: str = "float64",
    backend: str = "auto",
) -> Selection:
    """Fit each model, and recommend the one with fewest parameters within max(4, 2 dse) of the best elpd.

    models: a list, or a dict that names them. Mixtures in a list are named by K, if no two share it.
    criterion: as in `bm.compare`. BIC, AIC and ICL charge for parameters already, so the lowest wins.

    The other arguments are those of `bm.fit`. Some models will have too many components, so only doubts
    about the recommended fit are warned of. The table shows the rest.
    """
    named = _name(models)
    require_count("seed", seed, 0)
    engines = {name: as_engine(engine, model) for name, model in named.items()}
    criterion = choose_criterion(criterion, engines.values())
    given, placement = Annotations(sample_weight, labels, groups), Placement.of(mesh, precision)
    fits, scores = {}, {}
    with JobProgress(progress) as bar:
        # All at once, so that bad input is refused before any long fit.
        bound = {
            name: bind(model, data, given, engines[name], placement, bar, backend) for name, model in named.items()
        }
        require_same_data(bound)
        ignored = {doubt.message: None for own in bound.values() for doubt in own.doubts if doubt.kind == "ignored"}
        for message in ignored:  # it changes the ranking, whichever model is recommended
            warn(message)
        for number, name in enumerate(named):
            bar.job = f"Model {number + 1} of {len(named)}"
            fits[name] = run(bound[name], seed, bar)
            bar.stage(criterion.upper())
            scores[name] = score(name, fits[name], criterion, bar)
    table = rank(scores, fits)
    table = table.join(pd.DataFrame([_health(fits[name]) for name in table.index], table.index))
    table.attrs["criterion"] = criterion
    chosen, reason = _recommend(table, fits, criterion)
    table["recommended"] = [name == chosen for name in table.index]
    best = fits[chosen]
    doubts = [finding.message for finding in best.diagnostics.findings if not finding.harmless]
    doubts = [message for message in doubts if message not in ignored]
    if doubts := list(filter(None, [*doubts, doubt_about(chosen, best, scores[chosen])])):
        warn("\n".join([f"Treat the recommended fit, {best.model!r}, with care.", *doubts]))
    return Selection(table, fits, best, reason)


def _name(models: Any) -> dict[Hashable, Any]:
    listed = list(models.values() if isinstance(models, Mapping) else models) if isinstance(models, Iterable) else []
    if not listed:
        raise ModelError("select takes a list or dict of models, such as [bm.Mixture(k) for k in range(1, 6)].")
    for model in listed:
        require_model(model)
    if isinstance(models, Mapping):
        return dict(models)
    sizes = [getattr(model, "n_components", None) for model in listed]
    if all(isinstance(size, int) for size in sizes) and len(set(sizes)) == len(sizes):
        return dict(zip(sizes, listed, strict=True))
    names = [repr(model) for model in listed]
    return {f"{name} #{n + 1}" if names.count(name) > 1 else name: listed[n] for n, name in enumerate(names)}


def _health(fit: Fit) -> dict[str, Any]:
    """Spare components wander, which spoils `max_rhat`. `loglik_rhat` ignores labels, and so speaks for the elpd."""
    found, draws = fit.diagnostics, fit.record.unconditional.draws
    row: dict[str, Any] = {"n_parameters": draws.target.n_free}
    if fit.engine.has_chains:
        label_free = measure_mixing({"": draws.stats["total_log_likelihood"]}, draws.shape)
        row |= {"loglik_rhat": label_free.max_rhat, "max_rhat": found.max_rhat, "min_ess": found.min_ess}
    return row | {"problems": ", ".join(dict.fromkeys(f.kind for f in found.findings if not f.harmless))}


def _recommend(table: pd.DataFrame, fits: Mapping[Any, Fit], criterion: str) -> tuple[Any, str]:
    top = table.index.tolist()[0]
    close = table[-table["elpd_diff"] <= (2 * table["dse"]).fillna(0).clip(lower=_NEGLIGIBLE_ELPD)]
    chosen = top if criterion in PENALISED else close.index.tolist()[close["n_parameters"].argmin()]

    def called(key: Any) -> str:
        return key if isinstance(key, str) else repr(fits[key].model)

    reason = f"Recommended: {called(chosen)}, "
    if chosen == top:
        reason += f"the best by {criterion.upper()}."
    else:
        reason += f"the simplest within max(4, 2 dse) of the best by {criterion.upper()}, {called(top)}."
    sizes = table["n_parameters"]
    if sizes.min() < sizes[chosen] == sizes.max() and not fits[chosen].record.unknown_k:
        reason += " It is the largest model tried, so a larger one may do better."
    return chosen, reason
