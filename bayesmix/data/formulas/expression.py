"""One factor of a formula, such as `log(x)`: parsed once, into the tree that is both checked and evaluated.

formulaic never sees this code. It evaluates parts of an expression while parsing it, and pastes others into new
code, so no check of the text could vouch for what it runs.
"""

import ast
import builtins
import copy
import functools
import inspect
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesmix.errors import ModelError, TooLargeError

MAX_WIDTH = 1000  # of one spline, polynomial or hashed factor
_MAX_BITS = 4096
_STRING_OR_NAME = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|`([^`]*)`""")
_MODULES = ("np", "contr")
_CONTRASTS = ("Treatment", "Poly", "Sum", "Helmert", "Diff")
_STATEFUL = ("bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize")
_STATELESS = ("C", "I", "abs", "exp", "exp10", "exp2", "hashed", "lag", "log", "log10", "log2", "offset")
_PLAIN_ATTRIBUTES = {
    "np": {"where", "clip", "round", "pi", "e"} | {name for name, f in vars(np).items() if isinstance(f, np.ufunc)},
    "contr": {"helmert", "poly", "sum", "treatment", "SAS", "diff", "custom"},
}
_PLAIN_SYNTAX = (
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)
_SCOPES = ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


class _Column(ast.Name):
    """A name that stands for a column of the table, whatever characters it holds."""


@dataclass(frozen=True)
class Expression:
    text: str  # as it is shown in the names of coefficients
    tree: ast.expr

    @classmethod
    def of_column(cls, name: str) -> Self:
        return cls(name, _Column(name, ast.Load()))

    @classmethod
    def parse(cls, code: str) -> Self:
        """Raises SyntaxError. A name in backticks, or `Q("name")`, is a column."""
        stem, quoted = "_quoted" + "_" * len(code), {}  # too long to be in the code already

        def stand_in(match: re.Match[str]) -> str:
            if match[1]:
                return match[1]
            quoted[name := f"{stem}{match.start()}"] = match[2]
            return f" {name} "

        tree = ast.parse(_STRING_OR_NAME.sub(stand_in, code).strip(), mode="eval").body
        text = re.sub(rf"{stem}\d+", lambda match: f"`{quoted.get(match[0])}`", ast.unparse(tree))
        return cls(text, _FindColumns(quoted).visit(tree))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(node.id for node in ast.walk(self.tree) if isinstance(node, _Column)))

    @property
    def column(self) -> str | None:
        """The column's name, if that is all there is to the expression."""
        return self.tree.id if isinstance(self.tree, _Column) else None

    @property
    def categorical(self) -> str | None:
        """The column in `C(name, ...)`."""
        match self.tree:
            case ast.Call(func=ast.Name(id="C"), args=[_Column(id=name), *_]):
                return name
        return None

    @property
    def is_plain(self) -> bool:
        """Whether it holds only arithmetic, formulaic's transforms and NumPy's elementwise functions."""
        return all(map(_is_plain, ast.walk(self.tree)))

    def evaluate(self, table: Any, memory: dict[Any, Any], learning: bool, bitwise: bool = False) -> Any:
        """The factor's value for each row.

        While `learning`, `memory` takes what the expression finds out about the whole table: centres, knots, and
        summaries such as `x.mean()`. Later tables get those same values. `bitwise` lets `^` take whole numbers.
        """
        if self.column is not None:
            return table[self.column]

        def summary(place: int, compute: Callable[[], Any]) -> Any:
            if ("summary", place) in memory:
                return memory["summary", place]
            value = compute()
            if learning and _is_summary(value, len(table)):
                memory["summary", place] = value
            return value

        hooks: dict[str, Any] = {"<summary>": summary, "<state>": lambda place: memory.setdefault(("state", place), {})}
        hooks["<BitXor>"] = operator.xor if bitwise else _exclusive_or
        columns = {f"<column {name}>": table[name].copy() for name in self.columns}
        return eval(self._code, {"__builtins__": {} if self.is_plain else builtins} | _functions() | hooks | columns)

    @functools.cached_property
    def _code(self) -> Any:
        tree = ast.Expression(_AddHooks().visit(copy.deepcopy(self.tree)))
        return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


def _is_plain(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name) as function):
            return not isinstance(function, _Column) and name in (*_STATEFUL, *_STATELESS, *_CONTRASTS)
        case ast.Call(func=function):
            return isinstance(function, ast.Attribute)
        case ast.Attribute(value=ast.Name(id=module) as owner, attr=name):
            return not isinstance(owner, _Column) and name in _PLAIN_ATTRIBUTES.get(module, ())
        case ast.keyword(arg=name):
            return name is not None and not name.startswith("_")
    return isinstance(node, _PLAIN_SYNTAX)


def _is_summary(value: Any, n_rows: int) -> bool:
    shape = getattr(value, "shape", None)
    return isinstance(value, int | float | str) or (shape is not None and shape[:1] != (n_rows,))


class _FindColumns(ast.NodeTransformer):
    """A name is a column unless it is called, or is a module, a contrast, or the variable of a lambda or loop."""

    def __init__(self, quoted: Mapping[str, str]) -> None:
        self.quoted = quoted
        self.kept: set[ast.AST] = set()

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Name(id=name) if name in self.quoted or node not in self.kept:
                return _Column(self.quoted.get(name, name), node.ctx)
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))], keywords=[]):
                return _Column(name, ast.Load())
            case ast.Call(func=function):
                options = [*node.args[1:], *(option.value for option in node.keywords)]
                self.kept |= {function, *(one for one in options if getattr(one, "id", None) in _CONTRASTS)}
            case ast.Attribute(value=ast.Name(id=name) as module) if name in _MODULES:
                self.kept.add(module)
            case _ if isinstance(node, _SCOPES):
                names = [one for one in ast.walk(node) if isinstance(one, ast.Name)]
                own = {one.arg for one in ast.walk(node) if isinstance(one, ast.arg)}
                own |= {one.id for one in names if isinstance(one.ctx, ast.Store)}
                self.kept |= {one for one in names if one.id in own}
        return self.generic_visit(node)


def _call(hook: str, *arguments: Any) -> ast.Call:
    return ast.Call(ast.Name(hook, ast.Load()), list(arguments), [])


class _AddHooks(ast.NodeTransformer):
    """Gives each transform and each summary a place in the memory. No formula can spell the hooks' names."""

    def __init__(self) -> None:
        self.n_places = 0
        self.repeated: set[ast.AST] = set()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _Column):
            return ast.Name(f"<column {node.id}>", node.ctx)
        if isinstance(node, _SCOPES):  # runs many times with different values, so there is nothing to remember
            self.repeated.update(ast.walk(node))
        self.generic_visit(node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Mod | ast.Pow | ast.LShift | ast.BitXor):
            return _call(f"<{type(node.op).__name__}>", node.left, node.right)
        if node in self.repeated or not isinstance(node, ast.Call | ast.Subscript | ast.Attribute):
            return node
        self.n_places += 1
        place = ast.Constant(self.n_places)
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in _STATEFUL:
            node.keywords.append(ast.keyword("_state", _call("<state>", place)))
        return _call("<summary>", place, ast.Lambda(ast.arguments([], [], None, [], [], None, []), node))


def _bounded(operate: Callable[[Any, Any], Any], n_bits: Callable[[int, int], float]) -> Callable[[Any, Any], Any]:
    """An operator that refuses to repeat or format text, or to make an integer that would take hours."""

    def checked(left: Any, right: Any) -> Any:
        for side in (left, right):
            kind = getattr(getattr(side, "dtype", None), "kind", "f")
            if isinstance(side, str | bytes | list | tuple) or kind in "OSUT":
                raise TypeError("Text and lists can't be multiplied or divided.")
        if isinstance(left, int) and isinstance(right, int) and n_bits(left, right) > _MAX_BITS:
            raise OverflowError("A number is too large.")
        return operate(left, right)

    return checked


def _exclusive_or(left: Any, right: Any) -> Any:
    """`^` of two conditions. Between numbers it is meant as R's power, and Python would flip their bits."""
    if not all(np.asarray(side).dtype == bool for side in (left, right)):
        raise ModelError(
            "Within a function in a formula, '^' is not a power: it is Python's exclusive or, for two conditions. "
            "Write a power with '**', as in I(t**2)."
        )
    return left ^ right


def _narrow(name: str, transform: Callable[..., Any]) -> Callable[..., Any]:
    """A transform that refuses to make an absurd number of columns."""
    names = list(inspect.signature(transform).parameters)

    def checked(*arguments: Any, **options: Any) -> Any:
        given = dict(zip(names, arguments, strict=False)) | options
        for option in ("df", "degree", "levels"):
            if given.get(option) is not None and np.max(given[option]) > MAX_WIDTH:
                raise TooLargeError(f"{name}() is given a {option} above {MAX_WIDTH:,}, the limit. Ask for less.")
        return transform(*arguments, **options)

    return checked


@functools.cache
def _functions() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    own = {
        "abs": abs,
        "offset": np.asarray,
        "<Mult>": _bounded(lambda a, b: a * b, lambda a, b: a.bit_length() + b.bit_length()),
        "<Mod>": _bounded(lambda a, b: a % b, lambda a, b: 0),
        "<Pow>": _bounded(lambda a, b: a**b, lambda a, b: a.bit_length() * b),
        "<LShift>": _bounded(lambda a, b: a << b, lambda a, b: b),
    }
    wide = {name: _narrow(name, TRANSFORMS[name]) for name in ("bs", "cc", "cr", "cs", "poly", "hashed")}
    return TRANSFORMS | wide | own
