"""From covariates to a design matrix, with the encodings frozen at fit time."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY, LEVEL, REAL
from bayesmix.data.formulas.formula import MAX_TERMS, is_offset, parse
from bayesmix.data.kinds import guess_domains
from bayesmix.errors import BayesmixError, DataError, ModelError, TooLargeError
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing, row_listing

_COLLINEAR = 1e-11  # the fraction of a term's length that the earlier terms leave unexplained
_N_LONE_ROWS = 6  # random rows that are encoded alone, beside each column's extremes


def learn_covariate(cells: pd.Series, categorical: bool) -> Column:
    """Numbers stay numbers unless a formula writes C(name). Text and categories are levels."""
    if types.is_bool_dtype(cells):
        return Column.learn(cells, BINARY)
    if categorical or isinstance(cells.dtype, pd.CategoricalDtype):
        return Column.learn(cells, LEVEL)
    numbers = types.is_numeric_dtype(cells) or guess_domains(cells.to_frame())[str(cells.name)] is REAL
    return Column.learn(cells, REAL if numbers else LEVEL)


def encode_covariate(column: Column, cells: pd.Series) -> Array:
    codes = column.encode(cells)
    if np.isnan(codes).any():
        raise DataError(
            f"Covariate {column.name!r} is missing in row {row_listing(cells.index[np.isnan(codes)])}. Covariates are "
            "not modelled, so their gaps can't be integrated out. Fill them, or drop those rows."
        )
    return codes


def as_frame(columns: Sequence[Column], codes: Array, index: pd.Index) -> pd.DataFrame:
    """Covariates [N, C] as formulaic reads them. Text is a category with all of its training levels."""

    def decode(column: Column, values: Array) -> Any:
        numeric = column.levels is None or all(isinstance(level, int | float) for level in column.levels)
        ordered = column.levels is None or (numeric and list(column.levels) == sorted(column.levels))
        return column.decode(values) if ordered else pd.Categorical.from_codes(values.astype(int), column.levels)

    return pd.DataFrame({c.name: decode(c, values) for c, values in zip(columns, codes.T, strict=True)}, index)


@dataclass(frozen=True)
class Design:
    """The right-hand side of a formula, with the levels, knots and centres that it learnt."""

    formula: str
    spec: Any
    memory: dict[str, dict[Any, Any]]  # of each factor
    saved: bool = False  # it is that of a saved fit, whose terms keep their meaning even if they would now be refused
    reads_other_rows: tuple[str, ...] = ()

    @classmethod
    def learn(cls, formula: str, covariates: pd.DataFrame, saved: bool = False) -> Self:
        parsed = parse(formula)
        design = cls(formula, parsed.terms, {name: {} for name in parsed.factors}, saved)
        values = {name: design._factor(name, covariates, learning=True) for name in parsed.factors}
        coupled = tuple(name for name, whole in values.items() if not design._is_by_row(name, covariates, whole))
        design = replace(design, reads_other_rows=coupled)
        if coupled and not saved:
            raise ModelError(design.coupling)
        widths = {name: _width(name, whole) for name, whole in values.items()}
        width = sum(math.prod(widths.get(factor.expr, 1) for factor in term.factors) for term in parsed.terms)
        remedy = "Merge rare levels, or use fewer interactions."
        require_memory(4 * len(covariates) * width, f"The design matrix of {formula!r}", remedy, share=1)
        if width > MAX_TERMS:
            raise TooLargeError(
                f"{formula!r} has about {width:,} coefficients, and the limit is {MAX_TERMS:,}. {remedy}"
            )
        design = replace(design, spec=design._encode(values, len(covariates), na_action="ignore").model_spec)
        for term, positions in design.spec.term_indices.items():
            if not positions:
                raise DataError(f"Term {str(term)!r} of {formula!r} has one level, so it has no effect. Drop it.")
        return design

    def _factor(self, name: str, covariates: pd.DataFrame, learning: bool = False) -> Any:
        expression = parse(self.formula).factors[name]
        try:
            with np.errstate(all="ignore"):
                return expression.evaluate(covariates.reset_index(drop=True), self.memory[name], learning, self.saved)
        except BayesmixError:
            raise
        except Exception as error:  # it is the user's code, and may raise anything
            scope = " A formula sees the table's columns, `np` and formulaic's transforms."
            raise DataError(
                f"Term {name!r} of {self.formula!r} fails on column {listing(expression.columns)}: "
                f"{str(error).rstrip('.')}. Correct the data or the term.{scope if type(error) is NameError else ''}"
            ) from error

    def _is_by_row(self, name: str, covariates: pd.DataFrame, whole: Any) -> bool:
        """Whether a factor gives a row the same value when it comes alone, or among other rows."""
        expression, n_rows = parse(self.formula).factors[name], len(covariates)
        if expression.column is not None:
            return True
        cells = _cells(whole)
        if cells.shape[:1] != (n_rows,):
            raise ModelError(f"Term {name!r} of {self.formula!r} does not give one value for each row. Drop it.")
        shuffled = np.random.default_rng(0).permutation(n_rows)
        numbers = covariates[expression.columns].select_dtypes("number").to_numpy(float)
        lone = {0, n_rows - 1, *shuffled[:_N_LONE_ROWS], *numbers.argmin(0), *numbers.argmax(0)}
        for rows in (*(np.array([row]) for row in lone), shuffled[: min(n_rows // 2 + 1, 10_000)]):
            try:
                same = _same(_cells(self._factor(name, covariates.iloc[rows])), cells[rows])
            except DataError:
                same = False
            if not same:
                return False
        return True

    @property
    def coupling(self) -> str:
        """What is wrong with the factors that read other rows."""
        return (
            f"Term {listing(self.reads_other_rows)} of {self.formula!r} gives a row a value that depends on the other "
            "rows, so it means something else in new data. Use center(), scale(), poly() or bs(), which remember "
            "the training data, or add the term to the table as a column."
        )

    def _encode(self, values: dict[str, Any], n_rows: int, **options: Any) -> Any:
        """formulaic codes the levels and multiplies the factors out."""
        from formulaic import errors, model_matrix

        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # formulaic would otherwise code a level that it has not seen as the reference level.
            warnings.simplefilter("error", errors.DataMismatchWarning)
            try:
                return model_matrix(self.spec, pd.DataFrame(index=range(n_rows)), context=values, **options)
            except Exception as error:  # contrasts and levels are the user's code too
                raise DataError(
                    f"The formula {self.formula!r} fails on column {listing(parse(self.formula).columns)}: "
                    f"{str(error).rstrip('.')}. Correct the data or the term."
                ) from error

    @property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return [name for name in self.spec.column_names if not is_offset(name)]

    def _term(self, name: str) -> Any:
        position = self.spec.column_indices[name]
        return next(term for term, positions in self.spec.term_indices.items() if position in positions)

    def sources(self, names: Sequence[str]) -> list[str]:
        """The table's columns behind some of the matrix's."""
        factors = parse(self.formula).factors
        used = [factors[f.expr] for name in names for f in self._term(name).factors if f.expr in factors]
        return list(dict.fromkeys(column for factor in used for column in factor.columns))

    def select(self, wanted: Sequence[str]) -> Array:
        """Which coefficients [P] these name. A term such as `C(g)`, or just `g`, names all of its levels."""
        chosen = np.zeros(len(self.names), bool)
        for text in wanted:
            spellings = {_squeezed(text), _squeezed(f"C({text})")}
            found = [bool(spellings & {_squeezed(name), _squeezed(str(self._term(name)))}) for name in self.names]
            if not any(found):
                raise ModelError(f"{self.formula!r} has no term {text!r}. It has {listing(self.names, 12)}.")
            chosen |= found
        return chosen

    def matrix(self, covariates: pd.DataFrame) -> Array:
        """[N, P + 1]: a column for each coefficient, and last the sum of the offsets."""
        factors = {name: self._factor(name, covariates) for name in self.memory}
        values = np.asarray(self._encode(factors, len(covariates)), float)
        for name, bad in zip(self.spec.column_names, ~np.isfinite(values.T), strict=True):
            if bad.any():
                raise DataError(
                    f"Term {name!r} is not finite in row {row_listing(covariates.index[bad])}. Correct column "
                    f"{listing(self.sources([name]))} there, or change the term."
                )
        offsets = np.array([is_offset(name) for name in self.spec.column_names])
        return np.column_stack([values[:, ~offsets], values[:, offsets].sum(1)])

    def root(self, x: Array, weight: Array, order: Array | None = None) -> Array:
        """Upper triangular R [P, P] with R'R = X'WX / sum(W), for the columns of `matrix` in `order`.

        X R^-1 has orthonormal columns, whatever the units and offsets of the covariates.
        """
        order = np.arange(len(self.names)) if order is None else order
        weighted = x[:, order] * np.sqrt(weight / weight.sum())[:, None]
        root: Any = np.linalg.qr(np.pad(weighted, [(0, max(0, len(order) - len(x))), (0, 0)]), mode="r")
        lengths = np.linalg.norm(root, axis=0)
        dependent = np.abs(np.diag(root)) <= _COLLINEAR * lengths
        if dependent.any():
            last = int(dependent.argmax())
            loadings = np.linalg.solve(root[:last, :last], root[:last, last]) * lengths[:last]
            others = [self.names[j] for j in order[:last][np.abs(loadings) > 1e-6 * lengths[last]]]
            name = self.names[order[last]]
            relation = f"is collinear with {listing(others)}" if others else "is 0"
            raise DataError(
                f"Term {name!r} of {self.formula!r} {relation} in the rows that are fitted, so its coefficient can't "
                f"be found. Drop the term, or check column {listing(self.sources([name, *others]))}."
            )
        return root * np.sign(np.diag(root))[:, None]


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("`", "")


def _cells(value: Any) -> Array:
    """A factor's value as an array that leads with the rows. Splines come as a dict of columns."""
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, dict):
        return np.column_stack([cells for key, cells in value.items() if not str(key).startswith("__")])
    return np.asarray(value)


def _same(first: Array, second: Array) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":
        size = np.abs(second[np.isfinite(second)]).max(initial=1.0)
        return np.allclose(first, second, rtol=1e-9, atol=1e-9 * size, equal_nan=True)
    return bool(((first == second) | (pd.isna(first) & pd.isna(second))).all())


def _width(name: str, value: Any) -> int:
    """About how many columns a factor becomes."""
    cells, kind = _cells(value), getattr(getattr(value, "__formulaic_metadata__", None), "kind", None)
    if name.startswith("hashed("):  # a column for every hash, whether or not a row has it
        return int(cells.max()) + 1
    levels = getattr(kind, "value", None) == "categorical" or not types.is_numeric_dtype(getattr(value, "dtype", float))
    return len(pd.unique(cells.ravel())) if levels else cells[0].size
