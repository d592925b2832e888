"""What the flags say of how columns were recorded."""

from argparse import Namespace
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

from bayesmix.cli.columns import column_list
from bayesmix.data.readers.base import require_names
from bayesmix.errors import ModelError

Bound = float | str | None


class Ends(NamedTuple):
    """The arguments of a wrapper, for one column."""

    lower: Bound = None
    upper: Bound = None
    event: str | None = None


class Recorded(NamedTuple):
    """By the name of each column, or for `errors` of each pair too."""

    censored: dict[str, Ends]
    truncated: dict[str, Ends]
    binned: dict[str, Ends]
    errors: dict[tuple[str, ...], Bound]

    @classmethod
    def of(cls, options: Namespace, names: Sequence[str]) -> Self:
        binned = dict(_bin(flag, names) for flag in options.binned)
        names = [*names, *binned]
        censored, truncated = (
            {name: ends for flag in getattr(options, kind) for name, ends in _bounded(kind, flag, names).items()}
            for kind in ("censored", "truncated")
        )
        for flag in options.event:
            time, _, status = flag.rpartition("=")
            if not (time and status) or time == status:
                raise ModelError(f"--event takes the columns of times and of events, as in time=status, not {flag!r}.")
            require_names([time], names)
            if (ends := censored.get(time, Ends())).upper is not None or ends.event:
                raise ModelError(
                    f"--event says where column {time!r} is censored above, and so does another flag. Keep one."
                )
            censored[time] = ends._replace(event=status)
        return cls(censored, truncated, binned, dict(_error(flag, names) for flag in options.errors))

    def of_outcomes(self, outcomes: Sequence[str]) -> dict[str, dict[str, Any]]:
        """The arguments of `distal` for each outcome that is a time to an event."""
        found = {}
        for name in (name for name in outcomes if name in self.names):
            ends, window = self.censored.get(name, Ends()), self.truncated.get(name, Ends())
            if not ends.event or ends.lower is not None or window.upper is not None or isinstance(window.lower, float):
                raise ModelError(
                    f"Column {name!r} is one of the --outcomes, which takes only --event {name}=STATUS, and for late "
                    f"entry --truncated {name}=COLUMN:."
                )
            found[name] = {"event": ends.event, "entry": window.lower}
        return found

    def without(self, names: Collection[str]) -> Self:
        censored, truncated = ({key: own[key] for key in own if key not in names} for own in self[:2])
        return self._replace(censored=censored, truncated=truncated)

    @property
    def names(self) -> list[str]:
        """The columns that it speaks of."""
        noisy = (name for key in self.errors for name in key)
        return list(dict.fromkeys([*self.censored, *self.truncated, *self.binned, *noisy]))

    @property
    def sources(self) -> list[str]:
        """Those that hold their bounds, events, bins and errors."""
        bounds = [
            bound for own in (self.censored, self.truncated, self.binned) for ends in own.values() for bound in ends
        ]
        return [source for source in (*bounds, *self.errors.values()) if isinstance(source, str)]


def _number_or_column(text: str, names: Sequence[str]) -> Bound:
    try:
        return text if text in names else float(text)
    except ValueError:
        return text or None


def _bounded(kind: str, flag: str, names: Sequence[str]) -> dict[str, Ends]:
    columns, _, ends = flag.rpartition("=")
    lower, colon, upper = ends.partition(":")
    if not (columns and colon and (lower or upper)):
        raise ModelError(f"--{kind} takes columns and their bounds, as in y=0:100, y=0: or t=:end, not {flag!r}.")
    bounds = Ends(_number_or_column(lower, names), _number_or_column(upper, names))
    return dict.fromkeys(column_list([columns], names), bounds)


def _bin(flag: str, names: Sequence[str]) -> tuple[str, Ends]:
    name, _, ends = flag.rpartition("=")
    lower, _, upper = ends.partition(":")
    if not (lower and upper) or name in (lower, upper):
        raise ModelError(f"--binned takes a new name and two columns, as in length=from:to, not {flag!r}.")
    require_names([lower, upper], names)
    return name or f"{lower} to {upper}", Ends(lower, upper)


def _error(flag: str, names: Sequence[str]) -> tuple[tuple[str, ...], Bound]:
    columns, _, source = flag.rpartition("=")
    if not (columns and source) or len(key := tuple(column_list([columns], names))) > 2:
        raise ModelError(f"--errors takes x=x_sd for a column's errors, or x,y=xy_corr for a pair's, not {flag!r}.")
    return key, _number_or_column(source, names)
