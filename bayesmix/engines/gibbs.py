"""The blocked Gibbs sampler, for models whose families are conditionally conjugate."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from bayesmix.data.rows import Rows
from bayesmix.engines import sweeps
from bayesmix.engines.base import (
    MOST_DRAWS,
    Draws,
    Engine,
    constrain_draws,
    random_key,
    require_room_for_draws,
    share_chains,
)
from bayesmix.engines.laplace import MOST_DENSE, weigh_modes
from bayesmix.engines.search import Settings, search
from bayesmix.engines.sweeps import Record
from bayesmix.errors import DataError, ModelError, listing, require_count
from bayesmix.numerics import Array, Params
from bayesmix.runtime import Progress, require_memory
from bayesmix.target.base import Target
from bayesmix.target.blocks import arrange, plan

_WORK_FOR_A_DRAW = 3e5  # rows x parameters x sweeps: cheap models take several sweeps for each kept draw
_WORK_BETWEEN_CHECKS = 2e9


@dataclass(frozen=True)
class Gibbs(Engine):
    """Draws z, then every parameter from its conditional. It targets the same posterior as NUTS.

    draws: kept from each chain.
    warmup: draws thrown away first.
    thin: sweeps for each draw. By default 1 to 10, more where sweeps are cheap.
    """

    draws: int = 1000
    chains: int = 4
    warmup: int = 200
    thin: int | None = None

    kind = "chains"

    def __post_init__(self) -> None:
        require_count("draws", self.draws, 4, MOST_DRAWS)
        require_count("chains", self.chains, most=1000)
        require_count("warmup", self.warmup, 0, MOST_DRAWS)
        if self.thin is not None:
            require_count("thin", self.thin)

    def run(self, target: Target, rows: Rows, seed: int, progress: Progress) -> Draws:
        if not target.conjugate:
            raise ModelError(
                "Gibbs needs conditionally conjugate families and priors, and this model has others. Use "
                'engine="nuts", or engine="svi" if it is large; both need a fixed number of components.'
            )
        require_room_for_draws(target, self.chains * self.draws)
        copies = _written_out(rows)
        found = search(target, rows, arrange(target, rows), seed, progress, Settings())
        optima, _ = weigh_modes(found, target.size <= MOST_DENSE, seed, progress)
        target, homes = found.target, share_chains(optima, self.chains)
        starts, _ = constrain_draws(target, np.array([[optima[home].u] for home in homes]))
        sampler = _Sampler(target, copies, self.thin, progress)

        def sample(number: int) -> Record:
            rng = np.random.default_rng([seed, 5, number])
            params = {name: value[number, 0] for name, value in starts.items()}
            return sampler.run(params, self.warmup, self.draws, rng)

        progress.stage("Sampling", self.chains * (self.warmup + self.draws))
        record = jax.tree.map(lambda *chains: np.array(chains), *progress.map(sample, range(self.chains)))
        stats = {"total_log_likelihood": record.log_likelihood, "n_occupied": (record.counts > 0).sum(-1)}
        return Draws(target, record.params, stats, tuple(optima), found.landmarks, homes)


def _written_out(rows: Rows) -> Rows:
    """Each copy of a repeated row has a z of its own."""
    if (rows.weight % 1).any():
        raise DataError(
            f"Gibbs needs whole-number weights, and row {listing(rows.index[rows.weight % 1 > 0])} has another. "
            'Use engine="nuts".'
        )
    if (rows.weight == 1).all():
        return rows
    width = sum(field.size / len(rows) for field in rows.fields.values())
    require_memory(4 * width * rows.weight.sum(), "Giving each weighted row its own z", 'Use engine="nuts".')
    copies = rows.take(np.repeat(np.arange(len(rows)), rows.weight.astype(int)))
    return replace(copies, weight=np.ones(len(copies)))


class _Sampler:
    def __init__(self, target: Target, rows: Rows, thin: int | None, progress: Progress) -> None:
        self.target, self.rows, self.progress = target, rows, progress
        self.layout = plan(target, rows)
        self.blocks = arrange(target, rows, self.layout)
        work = len(rows) * target.size
        self.thin = thin or int(np.clip(_WORK_FOR_A_DRAW / work, 1, 10))
        self.stride = int(np.clip(_WORK_BETWEEN_CHECKS / (work * self.thin), 1, sweeps.run_length(target)))

    def run(self, params: Params, n_warmup: int, n_draws: int, rng: np.random.Generator) -> Record:
        pieces, done = [], 0
        while done < n_warmup + n_draws:
            left = n_warmup - done if done < n_warmup else n_warmup + n_draws - done
            record = self._advance(params, min(left, self.stride), rng)
            params = {name: values[-1] for name, values in record.params.items()}
            pieces += [record] if done >= n_warmup else []
            done += len(record.counts)
            self.progress.advance(len(record.counts))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)

    def _advance(self, params: Params, n_kept: int, rng: np.random.Generator) -> Record:
        blocks, log_likelihood = self.blocks, None
        if self.layout.pattern is not None:
            # The conjugate updates need whole rows, so the gaps are drawn anew before each kept draw.
            filled, log_likelihood = self._fill(params, rng)
            blocks, n_kept = arrange(self.target, replace(self.rows, fields={"y": filled})), 1
        record = sweeps.advance(self.target, blocks, params, random_key(rng), n_kept, self.thin)
        record = jax.tree.map(lambda column: column[:n_kept].copy(), record)
        return record if log_likelihood is None else record._replace(log_likelihood=log_likelihood[None])

    def _fill(self, params: Params, rng: np.random.Generator) -> tuple[Array, Array]:
        source, real, y = self.layout.source, self.layout.real, self.rows.fields["y"].copy()
        filled, log_likelihood = sweeps.fill_gaps(self.target, self.blocks, y[source], params, random_key(rng))
        y[source[real]] = filled[real]
        return y, log_likelihood
