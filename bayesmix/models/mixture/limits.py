"""Tables and models that are too large, refused from their sizes alone. See docs/reference/limits.md."""

from scipy import sparse

from bayesmix.data.domains import LEVEL
from bayesmix.data.schema import Schema
from bayesmix.data.table import Table
from bayesmix.errors import TooLargeError
from bayesmix.families.gaussian.factors import Factors
from bayesmix.families.gaussian.skewed import SkewNormal, SkewT
from bayesmix.families.gaussian.spec import Gaussian
from bayesmix.families.gaussian.student_t import StudentT
from bayesmix.findings.remedies import INDEPENDENT_COLUMNS
from bayesmix.models.mixture.choice import Choice
from bayesmix.runtime import require_memory
from bayesmix.text import FEWER_COMPONENTS

MAX_COLUMNS = 100_000
_COPIES_OF_PARAMETERS = 16  # the start search holds at least this many
_COPIES_OF_CELLS = 3  # as given, as read, and in blocks


def require_few_columns(table: Table) -> None:
    if not sparse.issparse(table) and table.shape[1] > MAX_COLUMNS:
        raise TooLargeError(
            f"The data has {table.shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}. If rows and columns are "
            "swapped, transpose it; otherwise pick fewer columns, or pass a sparse matrix."
        )


def require_room(choices: list[Choice], schema: Schema, table: Table) -> None:
    """Both estimates err low, so that only what plainly can't be done is refused."""
    levels = {column.name: len(column.levels or ()) for column in schema.columns}
    n_parameters = n_indicators = 0
    remedy = f"Use {FEWER_COMPONENTS} or fewer columns."
    for choice in choices:
        family = choice.family.latent
        categorical = family.domain is LEVEL
        width = sum(levels[name] for name in choice.columns) if categorical else len(choice.columns)
        # Even a tied matrix is worked on once for each component.
        correlated = isinstance(family, StudentT | SkewNormal | SkewT) or (
            isinstance(family, Gaussian) and not family.form.diagonal
        )
        own = width * (2 + family.n_factors) if isinstance(family, Factors) else width
        n_parameters += len(choice.components) * (width * (width + 3) // 2 if correlated else own)
        remedy = f"Use {FEWER_COMPONENTS}, fewer columns, or {INDEPENDENT_COLUMNS.text}." if correlated else remedy
        n_indicators += width if categorical else 0
    require_memory(
        _COPIES_OF_PARAMETERS * n_parameters,
        f"Fitting about {n_parameters:,} parameters",
        remedy,
        share=0.5,
    )
    if not sparse.issparse(table):
        require_memory(
            len(table) * (_COPIES_OF_CELLS * len(schema.columns) + n_indicators),
            f"Working on {len(table):,} rows of {len(schema.columns):,} columns",
            "Fit a random sample of the rows and predict the rest, or merge the rare levels of categories.",
            share=1,
        )
