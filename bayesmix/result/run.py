"""Running an engine on bound data, and making a Fit of what comes back."""

from typing import Any

import numpy as np

from bayesmix.analysis.diagnostics import diagnose
from bayesmix.analysis.posterior import relabel
from bayesmix.analysis.unknown import diagnose_open
from bayesmix.data.rows import Rows
from bayesmix.engines.base import Draws, Engine
from bayesmix.result.fit import Fit
from bayesmix.result.unknown import condition
from bayesmix.runtime import Progress, computing
from bayesmix.target.base import Binding


def run(model: Any, binding: Binding, rows: Rows, engine: Engine, seed: int, progress: Progress) -> Fit:
    with computing():
        draws = engine.run(binding.target, rows.distinct, seed, progress)
    return conclude(model, binding, rows, engine, seed, draws, progress)


def conclude(
    model: Any, binding: Binding, rows: Rows, engine: Engine, seed: int, draws: Draws, progress: Progress
) -> Fit:
    """Diagnostics come after relabelling, or swapped labels would read as poor mixing."""
    if draws.target.open_ended:
        as_sampled = np.tile(np.arange(draws.target.n_components), (int(np.prod(draws.shape)), 1))
        with computing():
            diagnostics = diagnose_open(draws)
        return condition(
            Fit(model, engine, seed, diagnostics, binding, rows, draws, as_sampled, progress.show), progress
        )
    with computing():
        relabelled = relabel(draws, binding.variables, progress)
    progress.stage("Checking")
    diagnostics = diagnose(draws, relabelled, binding, engine.kind)
    return Fit(model, engine, seed, diagnostics, binding, rows, draws, relabelled.permutation, progress.show)
