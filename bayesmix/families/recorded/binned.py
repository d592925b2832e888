"""Values that are known only to lie in a bin."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayesmix.data.instrument import Instrument
from bayesmix.data.instrument.bins import Bins
from bayesmix.errors import ModelError
from bayesmix.families.recorded.base import Recorded
from bayesmix.text import listing


@dataclass(frozen=True, repr=False)
class Binned(Recorded):
    """A family of one value that is known only to lie between two columns.

        p(row) = P(lower < y <= upper)        y ~ family

    That is a histogram, whose counts go in `sample_weight`, a time that is interval-censored, or a rounded value. The
    value needs no column of its own. It is named by its key in `Columns`, by a regression's response, or else after
    its two ends.

    Parameters
    ----------
    family : family
        One of measurements, such as `Gaussian()`, `LogNormal()` or `Weibull()`.
    lower, upper : str
        The columns of each row's ends. A blank or infinite end is open, and equal ends are an exact value.
    priors, fixed : dict, optional
        Passed on to the family.

    Examples
    --------
    >>> counts, edges = np.histogram(np.random.default_rng(0).normal([10] * 600 + [20] * 400, 2), range(0, 33, 3))
    >>> lengths = pd.DataFrame({"from": edges[:-1], "to": edges[1:]})
    >>> fit = bm.fit(bm.Mixture(2, bm.Binned(bm.Gaussian(), "from", "to")), lengths, "em", sample_weight=counts)
    >>> fit.posterior["sigma"].values.squeeze().round(1)
    array([2.1, 1.9])
    """

    lower: str
    upper: str

    def _check_options(self) -> None:
        if not (isinstance(self.lower, str) and isinstance(self.upper, str)) or self.lower == self.upper:
            raise ModelError(
                'Binned takes the names of two columns, as in Binned(Gaussian(), "from", "to"), and not '
                f"{self.lower!r} "
                f"and {self.upper!r}. For a rounded value, add two columns that are half a step below and above it."
            )

    def value_name(self, given: Sequence[str]) -> str:
        """What to call the value, if the model gives it these names."""
        if set(given) <= {self.lower, self.upper}:
            return f"{self.lower} to {self.upper}"
        if len(given) > 1:
            raise ModelError(
                f"{self!r} describes one value, and is given {listing(given)}. Give each a Binned of its own."
            )
        return given[0]

    def _added_to(self, instrument: Instrument, columns: Sequence[str]) -> Instrument:
        return instrument._replace(bins=Bins(self.value_name(columns), self.lower, self.upper))
