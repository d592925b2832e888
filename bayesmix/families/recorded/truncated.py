"""Rows that are never seen unless their values lie within bounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bayesmix.data.domains import COUNT
from bayesmix.data.instrument import NO_BOUNDS, Instrument
from bayesmix.data.instrument.censoring import Bounds
from bayesmix.errors import DataError, ModelError
from bayesmix.families.base import Cells, Family, FamilySpec
from bayesmix.families.recorded.base import Recorded, read_bound
from bayesmix.findings.remedies import INDEPENDENT_COLUMNS
from bayesmix.text import OWN_BLOCK, listing


@dataclass(frozen=True, repr=False)
class Truncated(Recorded):
    """A family whose rows are seen only between two bounds. Nothing is known of the others, not even their number.

        p(y) = sum_k pi_k p_k(y) / sum_k pi_k P_k(lower <= y <= upper)

    The posterior describes the population before the cut, and so does `pi`. Scores, assignments and `sample` are of
    the rows that can be seen. Around `Censored` times, a column of lower bounds is delayed entry.

    Parameters
    ----------
    family : family
        One of measurements or counts. Of correlated columns, two may be bounded if they are normal, and otherwise one.
    lower, upper : float, str or dict, optional
        A number, or the name of a column that has each row's bound and is blank in rows without one. A dict gives
        those by column. A value may equal its bound.
    priors, fixed : dict, optional
        Passed on to the family.

    Examples
    --------
    >>> sizes = np.random.default_rng(0).normal(np.repeat([1, 6], 2000), 1)
    >>> fit = bm.fit(bm.Mixture(2, bm.Truncated(bm.Gaussian(), lower=0.5)), sizes[sizes > 0.5], "em")
    >>> fit.posterior["pi"].values.squeeze().round(1)
    array([0.5, 0.5])
    """

    lower: Any = field(default=None, hash=False)
    upper: Any = field(default=None, hash=False)

    def _suits(self, family: FamilySpec) -> bool:
        return super()._suits(family) or (family.domain == COUNT and not getattr(family, "given_total", False))

    def _check_options(self) -> None:
        for side in "lower", "upper":
            bound = getattr(self, side)
            by_column = isinstance(bound, Mapping)
            plain = {str(name): read_bound(side, own) for name, own in bound.items()} if by_column else None
            vars(self)[side] = plain if by_column else read_bound(side, bound)
        windows = [self.window(name) for name in ("", *self._named)]
        if self.lower in (None, {}) and self.upper in (None, {}):
            raise ModelError('Truncated needs a bound, as in lower=0, lower="entry" or upper={"magnitude": 21}.')
        for window in windows:
            window.require_ordered()

    @property
    def _named(self) -> list[str]:
        return [name for bound in (self.lower, self.upper) if isinstance(bound, dict) for name in bound]

    def window(self, column: str) -> Bounds:
        """The bounds of one column."""
        return Bounds.of(
            *(bound.get(column) if isinstance(bound, dict) else bound for bound in (self.lower, self.upper))
        )

    def _added_to(self, instrument: Instrument, columns: Sequence[str]) -> Instrument:
        if unknown := [name for name in self._named if name not in columns]:
            raise DataError(
                f"Truncated has a bound for {listing(unknown)}, and describes {listing(columns)}. Correct the name."
            )
        windows = tuple(map(self.window, columns))
        return instrument._replace(windows=windows if set(windows) != {NO_BOUNDS} else ())

    def bind(self, cells: Cells) -> Family:
        names = [column.name for column in cells.columns]
        family, instrument = super().bind(cells), self.instrument(names)
        if instrument.correlates(family.joint, len(names)) and len(instrument.truncated) > (most := 1 + family.normal):
            raise ModelError(
                f"{self.family!r} makes {listing(names[d] for d in instrument.truncated)} depend on each other, and "
                f"its mass can be found accurately with at most {most} of them bounded. Bound fewer, use "
                f"{INDEPENDENT_COLUMNS.text}, or give a bounded column {OWN_BLOCK}."
            )
        return family
