"""Estimates from the classes' BCH weights, with the uncertainty of both the classes and the outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bayesmix.analysis.estimates import Estimates
from bayesmix.analysis.outcomes import Correction, Estimator
from bayesmix.data.survey import covariance_of_total
from bayesmix.engines.scoring import Scorer
from bayesmix.record import external
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import uncertainty
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator


@dataclass(frozen=True)
class Corrector:
    """After EM the instruments are the assigned classes, and under a posterior each draw's responsibilities."""

    record: Record

    def _responsibilities(self, scorer: Scorer) -> Iterator[Array]:
        """[N, K] under each draw. They leave out any class predictors, on which an outcome may well depend."""
        record = self.record
        if not (record.binding.weights and record.binding.weights.formulas):
            return external.each_draw(scorer, record.rows)
        pairs = zip(external.log_likelihoods(record, scorer, record.rows), record.reported(scorer)["pi"], strict=True)
        return (softmax(table + np.log(sizes + 1e-300), 1) for table, sizes in pairs)

    @cached_property
    def central(self) -> Correction:
        """At the mean responsibilities."""
        scorer = self.record.scorer.thinned(external.MAX_DRAWS)
        with self.record.computing():
            mean = sum(self._responsibilities(scorer), np.zeros(())) / len(scorer.permutation)
        instruments = mean if self.record.engine.has_posterior else np.eye(mean.shape[1])[mean.argmax(1)]
        return Correction.of(mean, instruments, self.record.rows.weight)

    @property
    def how(self) -> str:
        return "draw by draw" if self.record.engine.has_posterior else "by BCH"

    def estimates(self, estimators: Sequence[Estimator], seen: Array) -> list[Estimates]:
        """Of each estimator, which has the rows that are `seen` [N]."""
        record, weight = self.record, self.record.rows.weight
        assigned = np.eye(record.n_components)[self.central.responsibilities.argmax(1)]
        estimators = [one.near(self.central.counted(seen)) for one in estimators]

        def every(scorer: Scorer) -> Array:
            corrections = (
                Correction.of(own, own if record.engine.has_posterior else assigned, weight).counted(seen)
                for own in self._responsibilities(scorer)
            )
            return np.array([np.hstack([one.estimate(own) for one in estimators]) for own in corrections])

        with record.computing():
            joined = uncertainty(record).thinned(external.MAX_DRAWS).of(every)
        found, start, rng = [], 0, generator(record.seed, Purpose.AUXILIARY)
        for estimator in estimators:
            noise = covariance_of_total(self.central.influence(estimator, seen), weight, record.design)
            found.append(joined.take(slice(start, start := start + len(noise))).with_noise(noise, rng))
        return found
