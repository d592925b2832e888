"""Findings about several modes: each one's share, how it differs, and how well the shares are known."""

from collections.abc import Iterator

import numpy as np

from bayesmix.analysis.posterior import Relabelled
from bayesmix.checks.chains import more_draws
from bayesmix.checks.components import fewer_components
from bayesmix.findings import Finding, Kind, Severity, thresholds
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array
from bayesmix.text import DRAWS, FEWER_COMPONENTS, class_listing, either


def findings(record: Record, relabelled: Relabelled) -> Iterator[Finding]:
    if "optimum" not in record.draws.stats:
        return
    optima, table = record.draws.optima, record.diagnostics.optima
    error = float(np.nanmax([optimum.mass_se for optimum in optima]))
    within = [np.isin(record.draws.nearest, mode) for mode in record.draws.modes]
    others = [i for i in table.index[1:] if table["mass"][i] >= thresholds.REAL_MASS and within[i].any()]
    visited = [optimum for optimum in optima if optimum.mass >= thresholds.REAL_MASS]
    if len(visited) < 2 and not others and error <= thresholds.SHARE_ERROR:
        return

    def share(i: int) -> str:
        return f"{table['mass'][i]:.0%}" + (f" ± {max(table['mass_se'][i], 0.01):.0%}" if np.isfinite(error) else "")

    def described(i: int) -> str:
        if (moved := table["rows_moved"][i]) <= thresholds.DISTINCT:
            return f" Mode {i} has {share(i)}, and the same clusters under other labels or parameters."
        change = _change(record, *(relabelled.responsibilities[within[one]].mean(0) for one in (0, i)))
        return f" Mode {i} has {share(i)}, and clusters {moved:.0%} of the {record.noun}s differently{change}."

    text = (
        f"The posterior has several modes. Mode 0 has {share(0)} of it.{''.join(map(described, others))} The draws "
        f"pool them by these shares{either(', and fit.mode(i) gives one alone', '')}."
    )
    if not others:
        text = (
            f"The chains moved among {len(visited)} optima, which cluster up to "
            f"{max(optimum.moved for optimum in visited):.0%} of the {record.noun}s differently. The intervals and "
            "assignments allow for all of them."
        )
    figures = {"n_modes": 1 + len(others), "share": table["mass"][0], "error": error}
    if record.sampling and others:
        advice = (
            "The survey's design is allowed for around one mode only, so don't trust these shares or the intervals."
        )
        yield Finding(Kind.MODES, f"{text} {advice}{either(' Read each fit.mode(i) alone.', '')}", figures=figures)
    elif error <= thresholds.SHARE_ERROR:
        yield Finding(Kind.MODES, text, None, Severity.NOTE, figures)
    elif np.isfinite(error) or record.draws.shape[1] < thresholds.MIN_ESS:  # or the chains were too short to weigh
        advice = (
            f"Their shares may be off by {min(2 * error, 1):.0%}. Ask for more {DRAWS}: four times as many halve that."
        )
        yield Finding(Kind.MODES, f"{text} {advice}", more_draws(record), figures=figures)
    else:
        advice = (
            "The chains don't cross between these modes and could not weigh them, so the shares are only rough, and "
            f"no number of draws would mend that. {either('Read each fit.mode(i) alone, or try', 'Try')} "
            f"{FEWER_COMPONENTS} or a simpler family."
        )
        yield Finding(Kind.MODES, f"{text} {advice}", fewer_components(record.binding), figures=figures)


def _change(record: Record, main: Array, other: Array) -> str:
    """What another mode does with mode 0's components, from the responsibilities [K, N] of each."""
    root = np.sqrt(record.draws.relabelling_rows.weight)
    first, second = (own * root / (np.linalg.norm(own * root, axis=1, keepdims=True) + 1e-300) for own in (main, other))
    likeness, names = first @ second.T, np.array(record.classes, object)
    goes_to, comes_from = likeness.argmax(1), likeness.argmax(0)
    joined = [class_listing(names[goes_to == k]) for k in np.flatnonzero(np.bincount(goes_to) > 1)]
    parted = names[np.flatnonzero(np.bincount(comes_from) > 1)]
    changes = [f"joins components {members}" for members in joined[:2]]
    changes += [f"splits component{'s' * (len(parted) > 1)} {class_listing(parted)}"] if len(parted) else []
    return f": it {', and '.join(changes)}" if changes else ""
