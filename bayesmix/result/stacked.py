"""A fit whose chains count by how well they predict, and not equally."""

from dataclasses import replace

import numpy as np

from bayesmix.analysis.criteria import loo_terms
from bayesmix.analysis.diagnostics import Finding
from bayesmix.analysis.posterior import relabel
from bayesmix.analysis.stacking import resample, stacking_weights
from bayesmix.errors import ModelError
from bayesmix.result.record import Record
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array

_POOLING = 0.1  # rows' worth for each chain, so that Monte Carlo noise doesn't choose among chains of one mode


def stack_chains(record: Record) -> Record:
    before, (n_chains, n_draws) = record.draws, record.draws.shape
    if record.stacked:
        raise ModelError("This fit's chains are stacked already. Use it as it is.")
    record.require_independent_rows("Stacking")
    if n_chains < 2:
        raise ModelError("Stacking needs two or more Markov chains, and this fit has fewer. Use bm.NUTS(chains=4).")

    def by_chain(_: Array, log_likelihood: Array) -> tuple[Array]:
        return (np.column_stack([loo_terms(chain)[0] for chain in np.split(log_likelihood, n_chains)]),)

    weights = stacking_weights(record.reduce(record.rows, by_chain, "LOO by chain")[0], record.rows.weight, _POOLING)
    chain, draw = resample(weights, n_draws)
    stats = {name: values[chain, draw][None] for name, values in before.stats.items()}
    # One chain, in the sources' order: dealt into several, the modes would look perfectly mixed.
    draws = replace(
        before,
        params={name: values[chain, draw][None] for name, values in before.params.items()},
        stats=stats | {"source_chain": chain[None], "source_draw": draw[None]},
        chain_modes=before.chain_modes[:1],
    )
    with record.computing(), Progress(False) as silent:
        permutation = relabel(draws, record.binding.variables, silent).permutation
    stacked = Finding(
        "stacked",
        f"The {n_chains} chains were stacked by LOO, with weights {', '.join(f'{w:.0%}' for w in weights)}. This blend "
        "is tuned for prediction and is not the posterior; R-hat and ESS are those of the chains before stacking. "
        "Use it for densities and co-clustering. If the chains sit in different modes, component summaries mix them.",
    )
    findings = (stacked, *(finding for finding in record.diagnostics.findings if finding.kind != "modes"))
    diagnostics = replace(record.diagnostics, findings=findings)
    return replace(record, draws=draws, permutation=permutation, diagnostics=diagnostics)
