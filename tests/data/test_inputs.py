"""Tables from other libraries, arrays and sparse matrices."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse, special, stats

import bayesmix as bm
from bayesmix.runtime import computing
from tests.helpers import checked_fit

CELLS = {
    "height": [1.5, None, 1.75, 1.625, 1.875],
    "age": [31, 45, None, 52, 28],
    "smokes": [True, False, None, True, False],
    "drives": ["yes", "no", "no", None, "yes"],
    "town": ["York", None, "Bath", "Ely", "York"],
}
CODES = [[1.5, 31, 1, 1, 2], [np.nan, 45, 0, 0, np.nan], [1.75, np.nan, np.nan, 0, 0], [1.625, 52, 1, np.nan, 1]]
TABLES = {
    "pandas": pd.DataFrame(CELLS),
    "nullable": pd.DataFrame(CELLS).convert_dtypes(),
    "pandas on arrow": pa.table(CELLS).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame(CELLS),
    "polars categories": pl.DataFrame(CELLS).with_columns(pl.col("town").cast(pl.Categorical)),
    "arrow": pa.table(CELLS),
    "arrow dictionary": pa.table(CELLS | {"town": pa.array(CELLS["town"]).dictionary_encode()}),
    "dict": CELLS,
}


def bind(data):
    with computing():
        return bm.Mixture(2)._bind(data)


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_gives_the_same_families_and_cells(kind):
    binding, rows = bind(TABLES[kind])
    np.testing.assert_array_equal(rows.fields["y"][:4], CODES)
    assert binding.description[:3] == [
        "Gaussian(covariance='full') for 'height' and 'age'",
        "Bernoulli() for 'smokes' and 'drives'",
        "Categorical() for 'town'",
    ]
    assert binding.coords["categorical.level"] == ["Bath", "Ely", "York"]


def test_an_enum_keeps_its_order():
    table = pl.DataFrame(CELLS).with_columns(pl.col("town").cast(pl.Enum(["York", "Ely", "Bath"])))
    assert bind(table)[0].coords["categorical.level"] == ["York", "Ely", "Bath"]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: jnp.array(np.array(CELLS["height"], float)), "x0"),
        (lambda: np.ma.masked_equal([1.5, -9, 1.75, 1.625, 1.875], -9), "x0"),
        (lambda: CELLS["height"], "x0"),
        (lambda: pl.Series("height", CELLS["height"]), "height"),
        (lambda: pa.chunked_array([CELLS["height"]]), "x0"),
    ],
    ids=["jax", "masked", "list", "polars", "arrow"],
)
def test_one_column_is_read_with_its_gap(make, name):
    binding, rows = bind(make())
    np.testing.assert_array_equal(rows.fields["y"][:, 0], np.array(CELLS["height"], float))
    assert binding.schema.names == [name]


def test_a_lazy_frame_is_refused_with_the_remedy():
    with pytest.raises(bm.DataError, match="collect"):
        bind(pl.DataFrame(CELLS).lazy())


def test_counts_and_codes_get_a_hint():
    description = "\n".join(bind({"visits": [0, 3, 1, 14, 2], "grade": [1, 2, 3, 2, 5]})[0].description)
    assert "'visits' looks like counts" in description
    assert "'grade' looks like codes" in description
    assert "NegativeBinomial()" in description


def test_a_long_positive_tail_gets_a_hint():
    normal = np.random.default_rng(0).normal(size=(200, 2))
    description = "\n".join(bind({"mass": np.exp(2 * normal[:, 0]), "height": 9 + normal[:, 1]})[0].description)
    assert "'mass' is positive and very skewed" in description and "'height' is" not in description


@pytest.fixture(scope="module")
def words():
    rng = np.random.default_rng(0)
    return rng.poisson(rng.gamma(0.3, 1, (2, 60))[np.repeat([0, 1], [110, 70])])


@pytest.fixture
def never_dense(monkeypatch):
    def guarded(matrix, *args, **options):
        assert matrix.ndim == 1 or min(matrix.shape) == 1, "the matrix was made dense"
        return toarray(matrix, *args, **options)

    toarray = sparse.csr_array.toarray
    monkeypatch.setattr(sparse.csr_array, "toarray", guarded)


@pytest.mark.parametrize(
    ("family", "log_density"),
    [
        (None, lambda y, mu: stats.bernoulli.logpmf(y, mu).sum(1)),
        (bm.Poisson(), lambda y, mu: stats.poisson.logpmf(y, mu).sum(1)),
        (bm.Multinomial(), lambda y, mu: stats.multinomial.logpmf(y, y.sum(1), mu)),
    ],
    ids=["Bernoulli", "Poisson", "Multinomial"],
)
@pytest.mark.parametrize("backend", ["native", pytest.param("xla", marks=pytest.mark.slow)])
def test_a_sparse_matrix_gives_scipys_density(words, backend, family, log_density):
    y = words if family else words > 0
    fit = checked_fit(bm.Mixture(2, family), sparse.coo_matrix(y), bm.EM(starts=4), backend=backend)
    pi, mu = (fit.posterior[name].to_numpy()[0, 0] for name in ("pi", "mu"))
    expected = special.logsumexp([np.log(pi[k]) + log_density(y, mu[k]) for k in range(2)], 0)
    np.testing.assert_allclose(fit.score_samples(), expected)
    assert (fit.predict() == np.repeat([0, 1], [110, 70])).all()
    with pytest.raises(bm.DataError, match="no gaps"):
        fit.impute()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["gibbs", "svi"])
def test_a_sparse_matrix_has_the_posterior_of_its_dense_form_on_the_core(words, engine):
    model = bm.Mixture(2, bm.Poisson())
    thin, dense = (
        checked_fit(model, y, engine, backend="native", expect=["approximation"]).posterior
        for y in (sparse.csr_array(words), words)
    )
    gap = (thin.mean(["chain", "draw"]) - dense.mean(["chain", "draw"])) / dense.std(["chain", "draw"])
    assert abs(gap["mu"]).max() < 4.5 * np.sqrt(2 / 400)  # the largest of 120, at an ESS of 400 or more


def test_a_wide_sparse_matrix_is_never_made_dense(words, never_dense):
    wide = sparse.hstack([sparse.csr_array(words), sparse.csr_array((len(words), 3000))])
    fit = checked_fit(bm.Mixture(2, bm.Multinomial()), wide, bm.EM(starts=4))
    assert fit.backend == "xla"
    assert (fit.predict() == np.repeat([0, 1], [110, 70])).all()


def test_repeated_sparse_entries_are_added_up_in_a_copy():
    matrix = sparse.csr_array(([1.0, 2.0, 1.0, 4.0], [0, 0, 1, 1], [0, 3, 4]), (2, 2))
    with computing():
        _, rows = bm.Mixture(2, bm.Poisson())._bind(matrix)
    assert rows.fields["y"].data.tolist() == [3, 1, 4]
    assert matrix.data.tolist() == [1, 2, 1, 4]


def test_a_sparse_matrix_needs_a_family_that_can_take_it(words):
    with pytest.raises(bm.DataError, match="Poisson"):
        bm.fit(bm.Mixture(2, bm.Gaussian()), sparse.csr_array(words))
    with pytest.raises(bm.DataError, match=r"Column \d+ .* row \d+.*Multinomial"):
        bm.fit(bm.Mixture(2), sparse.csr_array(words))
