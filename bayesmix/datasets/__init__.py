"""Three small public data sets. Each function's docstring gives the credit."""

from importlib.resources import files

import pandas as pd

__all__ = ["faithful", "galaxies", "penguins"]


def _read(name: str) -> pd.DataFrame:
    with files(__name__).joinpath(f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)


def faithful() -> pd.DataFrame:
    """272 eruptions of the Old Faithful geyser: their length and the wait for the next, in minutes.

    Azzalini and Bowman (1990), Applied Statistics 39, and Härdle (1991), as in R's `datasets` package.
    """
    return _read("faithful")


def galaxies() -> pd.DataFrame:
    """Velocities of 82 galaxies in the Corona Borealis region, in 1,000 km/s.

    Postman, Huchra and Geller (1986), Astronomical Journal 92, and Roeder (1990), JASA 85, as in R's
    `MASS` package. Its help notes that the 78th value, 26.690, is a typo for 26.960; it is kept as it is there.
    """
    return _read("galaxies")


def penguins() -> pd.DataFrame:
    """344 penguins of three species from the Palmer Archipelago, with four measurements and some gaps.

    Collected by Kristen Gorman and the Palmer Station LTER (Gorman, Williams and Fraser 2014, PLoS ONE 9),
    and published under CC0 by Allison Horst, Alison Hill and Kristen Gorman as `palmerpenguins`.
    """
    return _read("penguins")
