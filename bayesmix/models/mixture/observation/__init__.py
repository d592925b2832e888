"""How a part's true values were recorded, as its share of the density and of each draw."""

from bayesmix.data.instrument import Instrument
from bayesmix.families.base import Family
from bayesmix.models.mixture.observation.box import InBox
from bayesmix.models.mixture.observation.exact import Observation
from bayesmix.models.mixture.observation.intervals import InIntervals
from bayesmix.models.mixture.observation.noisy import WithErrors

__all__ = ["Observation", "observation_of"]


def observation_of(instrument: Instrument, family: Family) -> Observation:
    """Errors are added first, and the other things befall the sum."""
    errors = instrument.errors
    measured = WithErrors(Instrument(errors)) if errors else Observation()
    if instrument == measured.instrument:
        return measured
    return (InBox if instrument.correlates(family.joint, family.n_columns) else InIntervals)(instrument, measured)
