"""What a formula's text says, before there is any data. Parsing evaluates nothing."""

import functools
import math
import re
from typing import Any, NamedTuple

from bayesmix.data.formulas.expression import Expression
from bayesmix.errors import ModelError, TooLargeError
from bayesmix.text import either

MAX_TERMS = 100_000  # before those that are alike are merged
_NO_BAR = (
    "'|' belongs in a random term, which is added in brackets, as in \"y ~ t + (1 + t | id)\". For repeated measures "
    f"without random effects, pass {either('groups= to bm.fit', '--groups')}."
)
_QUOTED_OR_MARK = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\|\|?|[(){}\[\]]""")
_REMEDIES = {"`.` operator": "name each covariate in place of '.'.", "Operator `|`": _NO_BAR}


class RandomTerm(NamedTuple):
    """The part `(1 + t | id)` of a formula."""

    formula: str  # of the effects, such as "~ 1 + t"
    groups: str
    diagonal: bool  # it was written with ||


class Formula(NamedTuple):
    response: str | None
    terms: Any  # the right-hand side for formulaic, which looks each factor up by name
    factors: dict[str, Expression]  # by that name
    has_offset: bool
    random: RandomTerm | None = None

    @property
    def _all_factors(self) -> list[Expression]:
        return [*self.factors.values(), *(parse(self.random.formula).factors.values() if self.random else ())]

    @property
    def columns(self) -> tuple[str, ...]:
        """That the terms read."""
        return tuple(dict.fromkeys(name for factor in self._all_factors for name in factor.columns))

    @property
    def categorical(self) -> set[str]:
        """The columns that are written as C(name)."""
        return {factor.categorical for factor in self._all_factors if factor.categorical is not None}

    @property
    def is_plain(self) -> bool:
        """Whether it is safe to evaluate, whoever wrote it."""
        return all(factor.is_plain for factor in self._all_factors)


def parse(text: Any) -> Formula:
    if not isinstance(text, str):
        raise ModelError(f'A formula is text such as "y ~ x + C(group)", not {text!r}.')
    return _parse(text)


def spelled(column: str) -> str:
    """A column's name as a formula needs it."""
    return column if column.isidentifier() else f"`{column}`"


def with_random_term(text: str, slopes: list[str], groups: str) -> str:
    """The formula with its random term, or else a random intercept, and random slopes on these columns too."""
    fixed_part, random = _split_random(text)
    terms = random.formula.removeprefix("~ ") if random else "1"
    bar = "||" if random and random.diagonal else "|"
    return f"{fixed_part.strip()} + ({' + '.join([terms, *map(spelled, slopes)])} {bar} {spelled(groups)})"


def is_offset(term: str) -> bool:
    return term.startswith("offset(")


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    import formulaic  # slow to import, and most models have no formula
    from formulaic.parser.types import Factor, Term

    fixed_part, random = _split_random(text)
    parsed, expressions = _structure(fixed_part)
    left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", parsed)
    if not isinstance(right, formulaic.SimpleFormula) or (left and not isinstance(left, formulaic.SimpleFormula)):
        raise ModelError(f"The formula {text!r} can't be read: {_NO_BAR}")
    responses = [getattr(expressions.get(f.expr), "column", None) for term in left for f in term.factors]
    if len(responses) > 1 or None in responses:
        raise ModelError(
            f"The left of {text!r} must be one column's name. Add a transformed response to the table as a column, "
            f"and give several responses {either('a Regression each through Columns', 'a --regression each')}."
        )
    used = [expressions[f.expr] for term in right for f in term.factors if f.expr in expressions]

    def named(factor: Any) -> Any:
        return Factor(expressions[factor.expr].text, eval_method="lookup") if factor.expr in expressions else factor

    terms = formulaic.SimpleFormula([Term(map(named, term.factors)) for term in right])
    if any(is_offset(factor.expr) for term in terms if len(term.factors) > 1 for factor in term.factors):
        raise ModelError(f"The formula {text!r} has an offset in an interaction. Write it as a term of its own.")
    if all(is_offset(term.factors[0].expr) for term in terms):
        raise ModelError(f"The formula {text!r} has no coefficient to fit. Keep its intercept, or add a term.")
    factors = {one.text: one for one in used}
    formula = Formula(responses[0] if responses else None, terms, factors, any(map(is_offset, factors)), random)
    if formula.response in formula.columns:
        raise ModelError(f"Column {formula.response!r} is on both sides of {text!r}. Take it off the right.")
    if random and random.groups in (formula.response, *formula.columns):
        raise ModelError(f"Column {random.groups!r} names the subjects in {text!r}, so it can't be a term too.")
    return formula


def _split_random(text: str) -> tuple[str, RandomTerm | None]:
    """The formula without its random term, and that term."""
    found, depth, opening, bar = [], 0, 0, None
    for mark in _QUOTED_OR_MARK.finditer(text):
        if mark[0] in ("(", "[", "{"):
            opening, bar = (opening, bar) if depth else (mark.start(), None)
            depth += 1
        elif mark[0] in (")", "]", "}"):
            depth -= 1
            before, after = text[:opening].rstrip(), text[mark.end() :].lstrip()
            if not depth and bar and mark[0] == ")" and before.endswith(("+", "~")) and after[:1] in ("", "+", "-"):
                rest = before[:-1] if before.endswith("+") else f"{before} 1 "
                found.append((rest + after, text[opening + 1 : bar.start()], bar[0], text[bar.end() : mark.start()]))
        elif mark[0].startswith("|") and depth == 1:
            bar = bar or mark
    if not found:
        return text, None
    if len(found) > 1:
        raise ModelError(
            f"The formula {text!r} has {len(found)} random terms, and takes one. Write (1 + t | id) for correlated "
            "effects, or (1 + t || id) for independent ones. There are no crossed or nested effects."
        )
    rest, effects, bars, groups = found[0]
    subjects = _parse(f"~ 0 + {groups}") if groups.strip() else None
    names = [factor.column for factor in subjects.factors.values()] if subjects else []
    if len(names) != 1 or names[0] is None:
        raise ModelError(
            f"After '|', {text!r} must have the name of one column, whose values are the subjects. There are no "
            "crossed or nested effects."
        )
    random = RandomTerm(f"~ {effects.strip()}", names[0], bars == "||")
    if not effects.strip() or (terms := _parse(random.formula)).has_offset or terms.random:
        raise ModelError(f"Before '|', {text!r} must have the terms that vary between subjects, as in (1 + t | id).")
    return rest, random


def _structure(text: str) -> tuple[Any, dict[str, Expression]]:
    """formulaic's reading of the operators, with a stand-in for each factor, and the factor behind each."""
    from formulaic import Formula, errors
    from formulaic.parser import DefaultFormulaParser
    from formulaic.parser.algos.tokenize import tokenize

    expressions: dict[str, Expression] = {}
    try:
        outline = _outline(list(tokenize(text)), expressions)
        if any(token.kind is token.Kind.PYTHON for token in tokenize(outline)):
            raise SyntaxError("its quotes or brackets don't pair up.")
        if _n_terms(DefaultFormulaParser().get_ast(outline)) > MAX_TERMS:
            raise TooLargeError(f"The formula {text!r} expands to over {MAX_TERMS:,} terms. Use fewer interactions.")
        return Formula(outline), expressions
    except TooLargeError:
        raise
    except (errors.FormulaicError, SyntaxError, ValueError, TypeError, AttributeError, StopIteration) as error:
        remedies = (remedy for sign, remedy in _REMEDIES.items() if sign in str(error))
        reason = next(remedies, str(error).partition("\n")[0])
        reason = re.sub(r"factor_\d+", lambda match: getattr(expressions.get(match[0]), "text", match[0]), reason)
        raise ModelError(f"The formula {text!r} can't be read: {reason}") from error
    except (RecursionError, MemoryError) as error:
        raise TooLargeError(f"The formula {text[:60]!r}... is nested too deeply. Compute its terms first.") from error


def _outline(tokens: list[Any], expressions: dict[str, Expression]) -> str:
    """The formula with a stand-in for each name and each piece of code. Fills in `expressions`."""
    code = {token.token: Expression.parse(token.token) for token in tokens if token.kind is token.Kind.PYTHON}
    taken = {"1", "Intercept", *(one.text for one in code.values() if one.column != one.text)}
    taken |= {token.token for token in tokens if token.kind is token.Kind.VALUE}
    stand_ins: dict[str, str] = {}

    def spell(token: Any) -> str:
        if token.kind is token.Kind.PYTHON:
            expression = code[token.token]
        elif token.kind is token.Kind.NAME:
            expression = Expression.of_column(token.token)
        else:
            return f"%{token.token}%" if token.kind is token.Kind.OPERATOR and token.token.isalpha() else token.token
        if expression.column == expression.text and (expression.text in taken or is_offset(expression.text)):
            # A column called 1 is not the intercept, nor is one called log(x) the logarithm of x.
            expression = Expression(f"`{expression.text}`", expression.tree)
        name = stand_ins.setdefault(expression.text, f"factor_{len(stand_ins)}")
        expressions[name] = expression
        return name

    return " ".join(map(spell, tokens))


def _n_terms(root: Any) -> float:
    """An upper bound on the terms that formulaic would list, which grow exponentially with `*` and `**`."""
    nodes = [root]
    for node in nodes:
        nodes += getattr(node, "args", ())
    counts: dict[int, float] = {}
    for node in reversed(nodes):
        sizes = [counts[id(part)] for part in getattr(node, "args", ())]
        symbol = node.operator.symbol if sizes else ""
        if symbol in ("**", "^"):
            power = getattr(node.args[1], "token", "")
            count = max(sizes[0], 2) ** min(int(power), 20) if power.isdecimal() else math.inf
        else:
            products = math.prod(sizes) if symbol in (":", "*") else 0
            count = products if symbol == ":" else max(1, sum(sizes) + products)
        if count > MAX_TERMS:
            return count
        counts[id(node)] = count
    return counts[id(root)]
