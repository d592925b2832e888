"""What `bm.cluster` says of its search: the table of all that was tried, and the reason for its choice."""

from collections.abc import Mapping

import pandas as pd

from bayesmix.findings import Kind
from bayesmix.fitting.screening import finalists
from bayesmix.fitting.screening.candidates import Candidate
from bayesmix.fitting.screening.trials import HARD, Screener
from bayesmix.fitting.selection import health
from bayesmix.record.record import Record
from bayesmix.summaries.classes.clusters import Clusters
from bayesmix.text import either, listing, render

_STATUSES = "finalist", "contender", "screened", "set aside"
_WORTH_NAMING = 0.01  # the probability of another K


def table(screener: Screener, records: Mapping[Candidate, Record], chosen: Candidate) -> pd.DataFrame:
    """The finalists with the choice first, and then the others by status and BIC."""
    trials, fitted = screener.trials, list(dict.fromkeys([chosen, *records]))
    compared = list(dict.fromkeys([*fitted, *finalists.contenders(screener)]))

    def line(candidate: Candidate) -> dict[str, object]:
        trial, place = trials[candidate], 0 if candidate in records else 1 if candidate in compared else 2
        return {
            "n_components": candidate.k,
            "family": screener.menu.describe(candidate),
            **{name: getattr(trial, name) for name in ("log_likelihood", "n_parameters", "bic", "icl")},
            "status": _STATUSES[3 if trial.fault else place],
            "problems": render(trial.error.text, rows=False) if trial.error else trial.fault,  # a report shows it
        }

    whole = pd.DataFrame(map(line, trials), pd.Index(list(map(screener.name, trials)), name="model"))
    others = whole.drop(list(map(screener.name, fitted))).sort_values("bic", kind="stable")
    others = others.sort_values("status", kind="stable", key=lambda own: own.map(_STATUSES.index))
    checked = pd.DataFrame([health(records[one]) | {"ok": records[one].diagnostics.ok} for one in fitted])
    checked.index = pd.Index(list(map(screener.name, fitted)))
    scores = finalists.predictions(screener, compared).set_axis(list(map(screener.name, compared)))
    whole = whole.loc[[*checked.index, *others.index]].join(scores)
    whole = whole.join(checked.drop(columns=whole.columns, errors="ignore"))
    whole.update(checked["problems"])
    whole = whole.assign(ok=whole["ok"].astype("boolean"), recommended=whole.index == screener.name(chosen))
    whole.attrs["criterion"] = "aic"
    return whole.rename_axis("model")


def reason(screener: Screener, tried: pd.DataFrame, clusters: Clusters, one_of_many: bool) -> str:
    """The clusters, the components that describe them, and what else came close. `one_of_many` K was chosen."""
    record, chosen = clusters.of_fit, tried.iloc[0]
    n_components, chances = record.n_components, finalists.chances_of_k(screener)
    parts = [clusters.headline]
    if clusters.n_clusters == 1 and one_of_many:
        parts.append("There is no sign of more than one cluster.")
    components = f"{n_components} components describe" if n_components > 1 else "One component describes"
    parts.append(f"{components} {'them' if clusters.n_clusters > 1 else 'it'}, as {chosen['family']}.")
    if one_of_many:
        others = chances.drop(n_components)
        others = ", ".join(f"{k}: {own:.2f}" for k, own in others.items() if own >= _WORTH_NAMING)
        parts.append(f"By BIC, so many have probability {chances[n_components]:.2f}{f' ({others})' if others else ''}.")
    sample = "" if screener.sample is None else f" on {len(screener.sample):,} random rows"
    parts.append(f"{len(tried)} model(s) were screened{sample}.")
    ahead = tried[tried["bic"] < chosen["bic"]]
    for name, problems in tried.loc[tried["status"] == "finalist", "problems"].iloc[1:].items():
        parts.append(f"{name} was fitted too, and has problems: {problems}.")
    if len(hard := ahead[ahead["problems"] == HARD]):
        parts.append(f"{hard.index[0]} has a lower BIC, and was set aside because NUTS could not sample its form.")
    if len(close := ahead[ahead["status"] == "contender"]):
        gap, worse = chosen["bic"] - close["bic"].iloc[0], close["elpd"].iloc[0] < chosen["elpd"]
        parts.append(
            f"{close.index[0]} is only {gap:.1f} lower in BIC, and {'predicts worse' if worse else 'is larger'}."
        )
    parts += [
        one.text for one in record.diagnostics.findings if one.kind is Kind.ENGINE and not record.engine.has_posterior
    ]
    if not record.diagnostics.ok:
        kinds = listing(dict.fromkeys(str(problem.kind) for problem in record.diagnostics.problems))
        parts.append(f"Treat it with care: {either('best.diagnostics', 'its verdict')} has {kinds}.")
    return " ".join(parts)
