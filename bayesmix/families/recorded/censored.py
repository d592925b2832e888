"""Values that are recorded only as far as a floor, a ceiling, a detection limit or the end of follow-up."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from bayesmix.data.instrument import Instrument
from bayesmix.data.instrument.censoring import Bounds, Event
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family
from bayesmix.families.recorded.base import Recorded, read_bound
from bayesmix.findings.remedies import INDEPENDENT_COLUMNS
from bayesmix.text import OWN_BLOCK, listing


@dataclass(frozen=True, repr=False)
class Censored(Recorded):
    """A family whose values are recorded only between two bounds. One at or past a bound says "at least this far".

        y = clip(latent, lower, upper)        latent ~ family

    The posterior describes the latent values, under the family's own names. As the family of a `Regression` it gives
    a Tobit model. Beside `PointMass(np.inf)`, a class that never has the event, it gives a cure model.

    Parameters
    ----------
    family : family
        Any family of independent continuous columns, such as `Gaussian("diag")`, `LogNormal()`, `Gamma()` or
        `Weibull()`. Your own needs a distribution with a `cdf`.
    lower, upper : float or str, optional
        A number, or the name of a column that has each row's bound and is blank in rows without one.
    event : str, optional
        In place of `upper`, for one column of times: a column that is 1 where the value is exact, and 0 where it is a
        lower limit.
    priors, fixed : dict, optional
        Passed on to the family.

    Examples
    --------
    >>> waits = np.random.default_rng(0).gamma(8, [2 / 8] * 1200 + [12 / 8] * 800).clip(max=13)
    >>> fit = bm.fit(bm.Mixture(2, bm.Censored(bm.Gamma(), upper=13)), waits, "em")
    >>> fit.posterior["mu"].values.squeeze().round(0)
    array([ 2., 12.])
    """

    lower: float | str | None = None
    upper: float | str | None = None
    _: KW_ONLY
    event: str | None = None

    def _check_options(self) -> None:
        if self.lower is None and self.upper is None and self.event is None:
            raise ModelError(
                'Censored needs a bound: a number or a column\'s name, as in upper=13, lower="limit" or event="status".'
            )
        if self.event is not None and (not isinstance(self.event, str) or self.upper is not None):
            raise ModelError('event is the name of a column, as in event="status", and takes the place of upper.')
        vars(self).update(lower=read_bound("lower", self.lower), upper=read_bound("upper", self.upper))
        self.bounds.require_ordered()

    @property
    def bounds(self) -> Bounds:
        """An infinite bound is none."""
        return Bounds.of(self.lower, self.upper if self.event is None else Event(self.event))

    def _added_to(self, instrument: Instrument, columns: Sequence[str]) -> Instrument:
        return instrument._replace(bounds=self.bounds)

    def bind(self, cells: Cells) -> Family:
        names = [column.name for column in cells.columns]
        family = super().bind(cells)
        if self.event is not None and len(names) > 1:
            raise ModelError(
                f"Column {self.event!r} tells of the event in one column of times, and {self!r} is given "
                f"{listing(names)}. Use Columns to give it the times alone."
            )
        if self.instrument(names).correlates(family.joint, len(names)):
            raise ModelError(
                f"Censored needs independent columns, and {self.family!r} makes {listing(names)} depend on each other. "
                f"Use {INDEPENDENT_COLUMNS.text}, or give each column {OWN_BLOCK}."
            )
        return family
