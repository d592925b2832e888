"""Three small public data sets. Each function's docstring gives the credit."""

from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["faithful", "galaxies", "penguins"]


def _read(name: str) -> "pd.DataFrame":
    import pandas as pd  # here, so that the command line's help can list the names without it

    with files(__name__).joinpath(f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)


def faithful() -> "pd.DataFrame":
    """272 eruptions of the Old Faithful geyser.

    Azzalini and Bowman (1990), Applied Statistics 39, and Härdle (1991), as in R's `datasets` package.

    Returns
    -------
    DataFrame
        The length of the `eruptions` and the `waiting` time until the next, in minutes.

    Examples
    --------
    >>> bm.datasets.faithful().head(2)
       eruptions  waiting
    0        3.6       79
    1        1.8       54
    """
    return _read("faithful")


def galaxies() -> "pd.DataFrame":
    """Velocities of 82 galaxies in the Corona Borealis region.

    Postman, Huchra and Geller (1986), Astronomical Journal 92, and Roeder (1990), JASA 85, as in R's
    `MASS` package. Its help notes that the 78th value, 26.690, is a typo for 26.960; it is kept as it is there.

    Returns
    -------
    DataFrame
        One column, in 1,000 km/s.

    Examples
    --------
    >>> bm.datasets.galaxies().head(2)
       velocity
    0     9.172
    1     9.350
    """
    return _read("galaxies")


def penguins() -> "pd.DataFrame":
    """344 penguins of three species from the Palmer Archipelago.

    Collected by Kristen Gorman and the Palmer Station LTER (Gorman, Williams and Fraser 2014, PLoS ONE 9),
    and published under CC0 by Allison Horst, Alison Hill and Kristen Gorman as `palmerpenguins`.

    Returns
    -------
    DataFrame
        The `species`, `island` and `sex`, and four measurements, with some gaps.

    Examples
    --------
    >>> bm.datasets.penguins().select_dtypes("number").head(2)
       bill_length_mm  bill_depth_mm  flipper_length_mm  body_mass_g
    0            39.1           18.7              181.0       3750.0
    1            39.5           17.4              186.0       3800.0
    """
    return _read("penguins")
