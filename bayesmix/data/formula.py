"""What a formula's text says, before there is any data."""

import ast
import functools
import re
from typing import Any, NamedTuple

import numpy as np

from bayesmix.errors import ModelError

_QUOTED = re.compile(r"`([^`]*)`")
_NO_BAR = "there are no random effects or parts with '|'. For repeated measures, pass groups= to bm.fit."
_REMEDIES = {"`.` operator": "name each covariate in place of '.'.", "Operator `|`": _NO_BAR}
_PLAIN_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)
_PLAIN_ATTRIBUTES = re.compile(r"contr\.[a-z]+|np\.(where|clip|round|pi|e)")


class Formula(NamedTuple):
    response: str | None
    terms: Any  # the right-hand side, as formulaic parses it
    columns: tuple[str, ...]  # that the terms read
    categorical: frozenset[str]  # columns written as C(name)
    has_offset: bool


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    import formulaic  # slow to import, and most models have no formula

    try:
        parsed: Any = formulaic.Formula(text)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        remedies = (remedy for sign, remedy in _REMEDIES.items() if sign in str(error))
        reason = next(remedies, str(error).splitlines()[0])
        raise ModelError(f"The formula {text!r} can't be read: {reason}") from error
    left, terms = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", parsed)
    if not isinstance(terms, formulaic.SimpleFormula) or (left and not isinstance(left, formulaic.SimpleFormula)):
        raise ModelError(f"The formula {text!r} can't be read: {_NO_BAR}")
    responses = [factor for term in left for factor in term.factors]
    if len(responses) > 1 or any(factor.eval_method.value != "lookup" for factor in responses):
        raise ModelError(
            f"The left of {text!r} must be one column's name. Add a transformed response to the table as a column, "
            "and give several responses a Regression each through Columns."
        )
    if any(is_offset(factor.expr) for term in terms if len(term.factors) > 1 for factor in term.factors):
        raise ModelError(f"The formula {text!r} has an offset in an interaction. Write it as a term of its own.")
    if all(is_offset(str(term)) for term in terms):
        raise ModelError(f"The formula {text!r} has no coefficient to fit. Keep its intercept, or add a term.")
    factors = [factor for term in terms for factor in term.factors]
    columns = tuple(dict.fromkeys(name for factor in factors for name in columns_of(factor)))
    response = responses[0].expr if responses else None
    if response in columns:
        raise ModelError(f"Column {response!r} is on both sides of {text!r}. Take it off the right.")
    categorical = frozenset(
        name for name in columns if any(re.match(rf"C\(`?{re.escape(name)}`?[,)]", f.expr) for f in factors)
    )
    return Formula(response, terms, columns, categorical, any(is_offset(factor.expr) for factor in factors))


def parse(text: Any) -> Formula:
    if not isinstance(text, str):
        raise ModelError(f'A formula is text such as "y ~ x + C(group)", not {text!r}.')
    return _parse(text)


def is_offset(term: str) -> bool:
    return term.startswith("offset(")


def _syntax(expression: str) -> tuple[ast.AST, dict[str, str]]:
    """The tree of a Python factor, and the name in backticks behind each stand-in."""
    stand_ins = {name: f"_quoted_{number}" for number, name in enumerate(_QUOTED.findall(expression))}
    tree = ast.parse(_QUOTED.sub(lambda match: stand_ins[match[1]], expression), mode="eval")
    return tree, {stand_in: name for name, stand_in in stand_ins.items()}


def columns_of(factor: Any) -> list[str]:
    """The names in one factor that are neither functions nor modules."""
    if factor.eval_method.value != "python":
        return [factor.expr] if factor.eval_method.value == "lookup" else []
    tree, quoted = _syntax(factor.expr)
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called]
    return [quoted.get(name, name) for name in names if name not in ("np", "contr")]


def is_plain(text: str) -> bool:
    """Whether a formula holds only arithmetic, formulaic's transforms and NumPy's elementwise functions."""
    from formulaic.transforms import TRANSFORMS

    def plain(node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            named = isinstance(node.func, ast.Name) and node.func.id in (*TRANSFORMS, "offset", "abs")
            return named or isinstance(node.func, ast.Attribute)
        if isinstance(node, ast.Attribute):
            path = ast.unparse(node)
            elementwise = path == f"np.{node.attr}" and isinstance(vars(np).get(node.attr), np.ufunc)
            return elementwise or bool(_PLAIN_ATTRIBUTES.fullmatch(path))
        return isinstance(node, _PLAIN_SYNTAX)

    factors = [factor for term in parse(text).terms for factor in term.factors if factor.eval_method.value == "python"]
    return all(plain(node) for factor in factors for node in ast.walk(_syntax(factor.expr)[0]))
