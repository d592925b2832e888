"""The dates and durations of SPSS, Stata and SAS, which are stored as numbers and known only by their formats."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

_SECOND, _DAY = 1000, 86_400_000  # in milliseconds
_GREGORIAN, _SIXTY = np.datetime64("1582-10-14"), np.datetime64("1960-01-01")  # the origins of SPSS; of the others
_WEEKS = 52  # in each of Stata's years, whose last week has the days that are over


def _duration(unit: int, values: np.ndarray) -> np.ndarray:
    return np.round(values * unit).astype("timedelta64[ms]")


def _since(origin: np.datetime64, unit: int, values: np.ndarray) -> np.ndarray:
    return origin + _duration(unit, values)


def _periods(n_months: int, values: np.ndarray) -> np.ndarray:
    """The first day of each period of so many months, counted from 1960."""
    return (_SIXTY.astype("datetime64[M]") + (np.floor(values) * n_months).astype("timedelta64[M]")).astype("M8[ms]")


def _weeks(values: np.ndarray) -> np.ndarray:
    return _periods(12, values // _WEEKS) + _duration(7 * _DAY, values % _WEEKS)


Formats = dict[str, Callable[[np.ndarray], np.ndarray]]

_SPSS: Formats = {
    r"([AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS)[\d.]*": partial(_since, _GREGORIAN, _SECOND),
    r"[DM]?TIME[\d.]*": partial(_duration, _SECOND),
}
_STATA: Formats = {
    "%-?t?d.*": partial(_since, _SIXTY, _DAY),
    "%-?tc.*": partial(_since, _SIXTY, 1),
    "%-?tw.*": _weeks,
    "%-?tm.*": partial(_periods, 1),
    "%-?tq.*": partial(_periods, 3),
    "%-?th.*": partial(_periods, 6),
    "%-?ty.*": lambda years: _periods(12, years - 1960),
    "%-?tb.*": partial(_duration, _DAY),  # business days, from the origin of a calendar that is in another file
}
_SAS_MOMENTS = "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC|WEEKV)|NLDATM[A-Z]*|EURDFDT"
_SAS_TIMES = "TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIME|NLTIMAP"
_SAS_DAYS = (
    "DATE|DAY|DOWNAME|JULDAY|JULIAN|PDJUL[GI]|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON|WEEKDAY|(YY)?WEEK[UVW]|"
    "(WEEK|WORD)DAT[EX]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|NLDATE[A-Z]*|EURDF[A-Z]+|NENGO|MINGUO|H(EB)?DATE"
)
_SAS: Formats = {
    rf"({_SAS_MOMENTS}|(B|E|IS)8601(D[NTXZ]|LX))[\d.]*": partial(_since, _SIXTY, _SECOND),
    rf"({_SAS_TIMES}|(B|E|IS)8601(T[MXZ]|LZ))[\d.]*": partial(_duration, _SECOND),
    rf"({_SAS_DAYS}|(B|E|IS)8601DA)[\d.]*": partial(_since, _SIXTY, _DAY),
}
_FORMATS = {"SPSS": _SPSS, "Stata": _STATA, "SAS": _SAS}

_DAY_NAMES = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday"
_MONTH_NAMES = "January February March April May June July August September October November December"


def as_dates(values: pd.Series, program: str, display: str) -> pd.Series | None:
    """None unless the column's format, `display`, is one for dates or times."""
    for pattern, convert in _FORMATS[program].items():
        if values.dtype.kind in "iuf" and re.fullmatch(pattern, display, re.IGNORECASE):
            return pd.Series(convert(values.to_numpy(float)), values.index, name=values.name)
    return None


def calendar_names(program: str, display: str) -> dict[float, str]:
    """SPSS has formats that show the numbers from 1 as the days of the week, or as the months."""
    names = {"WKDAY": _DAY_NAMES, "MONTH": _MONTH_NAMES}.get(display.rstrip("0123456789"), "")
    return dict(enumerate(names.split(), 1)) if program == "SPSS" else {}
