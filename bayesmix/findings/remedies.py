"""Changes to a call that would mend a fault. Each has its `text`, as Python and as flags, for a message to quote.

Families and engines go by their public names, so a remedy can be made in any layer, and saved.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

from bayesmix.text import either, option

_ENGINE_FLAGS = "draws", "warmup", "starts"  # the other options go through --option


@dataclass(frozen=True)
class Drop:
    """Leave these columns out of the table."""

    columns: tuple[str, ...]

    @property
    def text(self) -> str:
        them = "it" if len(self.columns) == 1 else "them"
        return either(f"Drop {them}", f"Leave {them} out with --drop {' '.join(map(shlex.quote, self.columns))}")


@dataclass(frozen=True)
class Blank:
    """Turn these values of each column into gaps."""

    values: Mapping[str, tuple[object, ...]]

    text = either("blank it", "give it to --na")


@dataclass(frozen=True)
class UseFamily:
    """Give these columns, or with none all of them, a family. `form` is "joint", a covariance, a rank or a family."""

    columns: tuple[str, ...]
    family: str
    form: str = ""

    @property
    def _wraps(self) -> bool:
        return self.family == "LatentTrait"

    @property
    def code(self) -> str:
        quoted = f'"{self.form}"' if self.form.isalpha() else self.form
        argument = "joint=True" if self.form == "joint" else f"{self.form}()" if self._wraps else quoted
        named = "covariance=" if self.form and self.family == "StudentT" else ""  # its first argument is df
        return f"{self.family}({named}{argument})"

    @property
    def flag(self) -> str:
        name = ":".join(filter(None, [self.family.lower(), self.form.lower() if self._wraps else self.form]))
        return "--family " + shlex.quote(f"{','.join(self.columns)}={name}" if self.columns else name)

    @property
    def text(self) -> str:
        return either(self.code, self.flag)


@dataclass(frozen=True)
class _Wrap:
    wrapper: ClassVar[str]

    column: str
    lower: float | str | None = None
    upper: float | str | None = None

    @property
    def text(self) -> str:
        bounds = {side: bound for side in ("lower", "upper") if (bound := getattr(self, side)) is not None}
        plain = {side: bound if isinstance(bound, str) else f"{bound:.12g}" for side, bound in bounds.items()}
        quoted = plain | {side: f'"{bound}"' for side, bound in bounds.items() if isinstance(bound, str)}
        arguments = ", ".join(f"{side}={self._argument(bound)}" for side, bound in quoted.items())
        flag = shlex.quote(f"{self.column}={plain.get('lower', '')}:{plain.get('upper', '')}")
        python = f"wrap the column's family, as in {self.wrapper}(Gaussian(), {arguments})"
        return either(python, f"use --{self.wrapper.lower()} {flag}")

    def _argument(self, bound: str) -> str:
        return bound


class Censor(_Wrap):
    """Wrap a column's family in `Censored`, with bounds that are numbers or the names of columns."""

    wrapper = "Censored"


class Truncate(_Wrap):
    """The same with `Truncated`."""

    wrapper = "Truncated"

    def _argument(self, bound: str) -> str:
        """A bound by name suits a family of any number of columns."""
        return f"{{{self.column!r}: {bound}}}"


@dataclass(frozen=True)
class UseRegression:
    """Describe the response of `formula` by a regression. `family` is the code of its family, unless the default."""

    formula: str
    family: str = ""

    @property
    def code(self) -> str:
        return f"Regression({', '.join(filter(None, [repr(self.formula), self.family]))})"

    @property
    def flag(self) -> str:
        """A family with options came from flags that are on the command line already."""
        response = self.formula.partition("~")[0].strip(" `")
        family = f" {UseFamily((response,), self.family[:-2]).flag}" if self.family.endswith("()") else ""
        return f"--regression {shlex.quote(self.formula)}{family}"

    @property
    def text(self) -> str:
        return either(self.code, self.flag)


@dataclass(frozen=True)
class UseEngine:
    """Fit by this engine, with these options."""

    engine: str
    options: Mapping[str, object] = field(default_factory=dict)

    @property
    def text(self) -> str:
        if not self.options:
            return option("engine", self.engine.lower())
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        flags = " ".join(
            f"--{name} {value}" if name in _ENGINE_FLAGS else f"--option {name}={value}"
            for name, value in self.options.items()
        )
        return either(f"engine=bm.{self.engine}({arguments})", f"--engine {self.engine.lower()} {flags}")


@dataclass(frozen=True)
class SetOption:
    """Give an argument of `fit`, of the `Mixture` or of its `Regression` this value."""

    name: str
    value: str | int | None  # None leaves it out

    @property
    def text(self) -> str:
        return option(self.name, self.value)


Remedy: TypeAlias = Drop | Blank | UseFamily | Censor | Truncate | UseRegression | UseEngine | SetOption

# Those that many messages advise.
BY_EM, BY_GIBBS, BY_NUTS, BY_SVI = map(UseEngine, ("EM", "Gibbs", "NUTS", "SVI"))
POSTERIOR_MODE = UseEngine("EM", {"map": True})
INDEPENDENT_COLUMNS = UseFamily((), "Gaussian", "diag")
