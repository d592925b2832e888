"""How the model was chosen."""

from collections.abc import Iterator

import pandas as pd

from bayesmix import plot
from bayesmix.report import markup
from bayesmix.report.figures import figure
from bayesmix.report.study import Study
from bayesmix.report.wording import counted, number, p_value
from bayesmix.summaries.classes.clusters import merge
from bayesmix.summaries.classes.memberships import n_clusters
from bayesmix.summaries.criteria.criteria import PENALISED
from bayesmix.text import joined

CRITERIA = {
    "loo": "leave-one-out cross-validation (PSIS-LOO)",
    "waic": "the widely applicable information criterion (WAIC)",
    "kfold": "10-fold cross-validation",
    "evidence": "the evidence, which depends on the priors",
    "bic": "the Bayesian information criterion (BIC)",
    "aic": "Akaike's information criterion (AIC)",
    "icl": "the integrated completed likelihood (ICL)",
}
# The title and the format of each column that is shown.
_ENUMERATION = {
    "n_components": ("Classes", ",.0f"),
    "log_likelihood": ("Log-likelihood", ",.1f"),
    "n_parameters": ("Parameters", ",.0f"),
    "aic": ("AIC", ",.1f"),
    "bic": ("BIC", ",.1f"),
    "abic": ("aBIC", ",.1f"),
    "icl": ("ICL", ",.1f"),
    "design_effect": ("Design effect", ".2f"),
    "entropy": ("Entropy", ".2f"),
    "smallest": ("Smallest class", ".1%"),
    "replicated": ("Starts", ",.0f"),
    "lmr_p": ("LMR p", "p"),
    "blrt": ("BLRT p", ""),
}
_RANKING = {
    "n_parameters": ("Parameters", ",.0f"),
    "elpd": ("elpd", ",.1f"),
    "elpd_diff": ("Difference", "z,.1f"),
    "dse": ("Its standard error (dse)", ",.1f"),
    "weight": ("Weight", ".2f"),
    "high_k": ("High Pareto k", ",.0f"),
}
_SCREENING = {name: _ENUMERATION[name] for name in ("log_likelihood", "n_parameters", "bic", "icl")}
_N_SCREENED = 15
_NEGLIGIBLE = 0.005


def section(study: Study) -> Iterator[str]:
    if (selection := study.selection) is not None:
        yield markup.paragraph(selection.reason, "The rest of this report describes the model in bold.")
    if study.record.unknown_k:
        yield from _unknown_k(study)
    elif selection is None and study.enumeration is None:
        yield markup.paragraph("The model and its number of classes were given. This report compares it with no other.")
    if study.screened is not None:
        yield from _clusters(study)
        yield from _screening(study, study.screened)
    if study.enumeration is not None:
        yield from _enumeration(study, study.enumeration)
    if selection is not None and len(selection.fits) > 1:
        yield from _ranking(study, selection.table.head(len(selection.fits)).drop(columns="status", errors="ignore"))


def cautions(study: Study) -> list[str]:
    """What is wrong with the choice, which the chosen fit's own diagnostics can't hold."""
    if study.selection is None or study.chosen is None or "high_k" not in (table := study.selection.table):
        return []
    if not (count := table["high_k"].to_dict()[study.chosen]):
        return []
    return [
        f"This model's LOO score is unreliable for {count:,} of the {study.record.binding.unit_noun}s, whose Pareto k "
        "is too high."
    ]


def _unknown_k(study: Study) -> Iterator[str]:
    shares, count = n_clusters(study.titled), study.record.n_components
    shown = shares[shares >= _NEGLIGIBLE]
    yield markup.paragraph(
        f"The number of classes was left to the data. The most probable number is {count}, with probability "
        f"{shares[count]:.2f}, and the classes in this report are those of the draws that have so many."
    )
    yield markup.table(
        "The posterior probability of each number of occupied classes.",
        ["Classes", "Probability"],
        ([size, f"{share:.2f}"] for size, share in shown.items()),
        marked=[shown.index.tolist().index(count)],
    )
    yield figure("The same probabilities, beside their prior.", plot.n_clusters, study.titled)


def _clusters(study: Study) -> Iterator[str]:
    """Only where they are not just the classes."""
    if (found := merge(study.titled)).n_clusters == study.record.n_components:
        return
    sizes = found.summary(study.prob).iloc[:, :3].to_numpy()
    yield markup.table(
        f"The clusters: classes that no real valley of density parts are one. Sizes have {study.interval}s.",
        ["Cluster", "Classes", "Size"],
        ([n, joined(own, 20), "{:.1%} [{:.1%}, {:.1%}]".format(*sizes[n])] for n, own in enumerate(found.members)),
        [0, 1],
    )
    yield figure("What each cluster is like.", plot.profiles, found)


def _screening(study: Study, table: pd.DataFrame) -> Iterator[str]:
    caption = "The models that were screened: the finalists, and then the rest by BIC, of which lower is better."
    if len(table) > _N_SCREENED:
        caption += f" These are the first {_N_SCREENED} of {len(table):,}."
    yield _table(study, caption, table.head(_N_SCREENED), _SCREENING, "Model")
    if len(table) > 1:
        yield figure("How far every screened model is behind the best.", plot.search, table)


def _enumeration(study: Study, table: pd.DataFrame) -> Iterator[str]:
    caption = (
        f"Fit indices at each {'model' if study.screened is None else 'finalist'}'s maximum likelihood. Lower criteria "
        "are better, and aBIC is BIC adjusted for the sample's size. "
        "Starts counts the independent starts that reached the maximum."
    )
    if "lmr_p" in table and table["lmr_p"].notna().any():
        caption += " LMR is the adjusted Lo-Mendell-Rubin test against one class fewer."
    else:
        table = table.drop(columns="lmr_p", errors="ignore")
    if "blrt_p" in table:
        caption += " BLRT is the bootstrap likelihood-ratio test against one class fewer."
    by_k = table.index.tolist() == table["n_components"].tolist()
    yield _table(study, caption, table, _ENUMERATION, None if by_k else "Model")
    if table["n_components"].nunique() > 1 and study.screened is None:  # a line through finalists would mix families
        yield figure(
            "Each criterion against the number of classes, with its lowest point ringed.", plot.enumeration, table
        )


def _ranking(study: Study, table: pd.DataFrame) -> Iterator[str]:
    criterion = table.attrs.get("criterion", "")
    if criterion in PENALISED and study.enumeration is not None:  # which has it already
        problems = table["problems"][table["problems"] != ""]
        listed = "; ".join(
            f"{counted(key, 'class') if isinstance(key, int) else key}: {own}" for key, own in problems.items()
        )
        yield markup.note(f"The diagnostics found problems in some of these fits ({listed}).") if listed else ""
        return
    caption = f"The models by {CRITERIA.get(criterion, criterion)}, best first. elpd is "
    caption += (
        "its log."
        if criterion == "evidence"
        else f"the expected log density of new {study.record.binding.unit_noun.replace('series', 'row')}s."
    )
    by_k = all(isinstance(name, int) for name in table.index)
    yield _table(study, caption, table, _RANKING, "Classes" if by_k else "Model")
    if len(table) > 1:
        yield figure("How far each model is behind the one that predicts best.", plot.comparison, table)


def _table(study: Study, caption: str, table: pd.DataFrame, known: dict[str, tuple[str, str]], key: str | None) -> str:
    """`key` heads a first column that holds the index."""
    columns = {key: list(map(str, table.index))} if key else {}
    for name, (title, style) in known.items():
        if name in table:
            columns[title] = [
                p_value(value) if style == "p" else number(value, style) if style else value for value in table[name]
            ]
    words = [0]
    for name in ("status", "problems"):
        if name in table and table[name].any():
            words.append(len(columns))
            columns[name.title()] = table[name].tolist()
    marked = [place for place, name in enumerate(table.index) if name == study.chosen]
    return markup.table(caption, list(columns), zip(*columns.values(), strict=True), words, marked)
