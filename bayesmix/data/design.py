"""From covariates to a design matrix, with the encodings frozen at fit time."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from bayesmix.data.column import Column
from bayesmix.data.domains import BINARY, LEVEL, REAL
from bayesmix.data.formula import columns_of, is_offset, parse
from bayesmix.data.kinds import guess_domains
from bayesmix.errors import DataError, ModelError, listing
from bayesmix.numerics import Array

_COLLINEAR = 1e-11  # of a term's length that the earlier terms leave unexplained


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
            f"Covariate {column.name!r} is missing in row {listing(cells.index[np.isnan(codes)])}. Covariates are "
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

    @classmethod
    def learn(cls, formula: str, covariates: pd.DataFrame) -> Self:
        design = cls(formula, _evaluate(formula, parse(formula).terms, covariates).model_spec)
        for term, positions in design.spec.term_indices.items():
            if not positions:
                raise DataError(f"Term {str(term)!r} of {formula!r} has one level, so it has no effect. Drop it.")
        return design

    @property
    def names(self) -> list[str]:
        """Of the coefficients."""
        return [name for name in self.spec.column_names if not is_offset(name)]

    def _term(self, name: str) -> Any:
        position = self.spec.column_indices[name]
        return next(term for term, positions in self.spec.term_indices.items() if position in positions)

    def sources(self, names: Sequence[str]) -> list[str]:
        """The table's columns behind some of the matrix's."""
        return list(dict.fromkeys(c for name in names for f in self._term(name).factors for c in columns_of(f)))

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
        values = np.asarray(_evaluate(self.formula, self.spec, covariates), float)
        for name, bad in zip(self.spec.column_names, ~np.isfinite(values.T), strict=True):
            if bad.any():
                raise DataError(
                    f"Term {name!r} is not finite in row {listing(covariates.index[bad])}. Correct column "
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
        root: Array = np.linalg.qr(np.pad(weighted, [(0, max(0, len(order) - len(x))), (0, 0)]), mode="r")
        lengths = np.linalg.norm(root, axis=0)
        dependent = np.abs(np.diag(root)) <= _COLLINEAR * lengths
        if dependent.any():
            last = int(dependent.argmax())
            shares = np.linalg.solve(root[:last, :last], root[:last, last]) * lengths[:last]
            others = [self.names[j] for j in order[:last][np.abs(shares) > 1e-6 * lengths[last]]]
            name = self.names[order[last]]
            relation = f"is collinear with {listing(others)}" if others else "is 0"
            raise DataError(
                f"Term {name!r} of {self.formula!r} {relation} in the rows that are fitted, so its coefficient can't "
                f"be found. Drop the term, or check column {listing(self.sources([name, *others]))}."
            )
        return root * np.sign(np.diag(root))[:, None]


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("`", "")


def _evaluate(formula: str, spec: Any, covariates: pd.DataFrame) -> Any:
    from formulaic import errors, model_matrix

    options = {} if hasattr(spec, "column_names") else {"na_action": "ignore"}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # formulaic would otherwise code a level that it has not seen as the reference level.
        warnings.simplefilter("error", errors.DataMismatchWarning)
        try:
            return model_matrix(spec, covariates.reset_index(drop=True), context={"offset": np.asarray}, **options)
        except (errors.FormulaicError, errors.DataMismatchWarning, ValueError, TypeError) as error:
            raise DataError(
                f"The formula {formula!r} fails on column {listing(parse(formula).columns)}: {error} Correct the "
                "data or the term. A formula sees the table's columns, `np` and formulaic's transforms."
            ) from error
