"""What the data can't mean, and what the engine can't do, is said aloud."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import sparse

import bayesmix as bm
from bayesmix.fitting.intake import Annotations
from bayesmix.fitting.pipeline import bind
from bayesmix.runtime import Progress, computing
from bayesmix.runtime.devices import Placement
from tests.helpers import blobs, checked_fit, kinds

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(blobs([[0, 0], [5, 5]], 300), columns=["a", "b"], index=range(1000, 1600))
EM = bm.EM(starts=4)


def doubts(model, data, engine=EM, **given):
    """The messages that come before any fitting."""
    with computing():
        bound = bind(model, data, Annotations(**given), engine, Placement(), Progress(False))
    return " ".join(finding.message for finding in bound.findings)


def with_cell(table, value):
    table = table.astype(float)
    table.loc[1007, "b"] = value
    return table


@pytest.fixture(scope="module")
def fit():
    return bm.fit(bm.Mixture(2), TABLE, EM, progress=False)


@pytest.mark.parametrize("value", [999999999, 1e7])
def test_a_wild_cell_is_named_and_the_fit_is_not_ok(value):
    with pytest.warns(bm.FitWarning, match="'b' holds .* in row 1007"):
        assert not bm.fit(bm.Mixture(2), with_cell(TABLE, value), EM, progress=False).diagnostics.ok


@pytest.mark.parametrize(
    ("family", "table", "given"),
    [
        (bm.StudentT(), TABLE, {}),
        (bm.LogNormal(), TABLE.abs(), {}),
        (bm.Poisson(), TABLE.abs().round(), {}),
        (bm.Regression("a ~ b"), TABLE, {}),
        (bm.Regression("b ~ a"), TABLE, {}),
        (bm.Gaussian("diag"), TABLE.assign(id=np.arange(600) % 50), {"groups": "id"}),
    ],
    ids=lambda value: repr(value) if isinstance(value, bm.families.base.FamilySpec) else "",
)
def test_a_wild_cell_is_named_under_every_kind_of_model(family, table, given):
    assert doubts(bm.Mixture(2, family), table, **given) == ""
    assert "'b' holds 999999999.0 in row 1007" in doubts(bm.Mixture(2, family), with_cell(table, 999999999), **given)


def test_a_code_for_missing_in_many_rows_is_wild_too():
    assert "and 29 more like it" in doubts(bm.Mixture(2), TABLE["a"].mask(np.arange(600) % 20 == 0, -9999))


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (bm.Mixture(2), np.r_[RNG.normal(size=500), RNG.normal(1e6, 1, 20)]),
        (bm.Mixture(2, bm.StudentT()), RNG.standard_cauchy(5000)),
        (bm.Mixture(2, bm.LogNormal()), RNG.lognormal(0, 3, 5000)),
        (bm.Mixture(2, [bm.PointMass(99999), bm.Gaussian()]), np.r_[RNG.normal(size=100), 99999]),
        (bm.Mixture(2, bm.Poisson()), np.r_[np.zeros(200), 1, 40]),
    ],
)
def test_distant_clusters_and_long_tails_are_not_wild(model, data):
    assert doubts(model, data) == ""


def test_a_new_row_too_large_to_score_is_refused(fit):
    for method in fit.predict, fit.predict_proba, fit.score_samples, fit.assignments, fit.impute:
        with pytest.raises(bm.DataError, match=r"'b' holds 1e\+200 in row 1007"):
            method(with_cell(TABLE, 1e200))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_density_that_overflows_is_refused():
    fit = checked_fit(bm.Mixture(1, bm.Regression("a ~ b")), TABLE, EM)
    with pytest.raises(bm.DataError, match=r"row 1007 is not finite.*column 'b'"):
        fit.predict(with_cell(TABLE, 1e200))


@pytest.mark.parametrize("family", [bm.VonMises(), [bm.VonMises(), bm.Uniform()]], ids=repr)
def test_degrees_and_hours_are_not_taken_for_radians(family):
    model, angles = bm.Mixture(2, family), np.random.default_rng(0).vonmises(0, 4, 200)
    for other in np.degrees(angles), np.degrees(angles) % 360, angles % (2 * np.pi) * 24 / (2 * np.pi):
        assert "np.radians" in doubts(model, other)
    for radians in angles, angles + 2 * np.pi, angles + 2 * np.pi * (np.arange(200) % 2):
        assert doubts(model, radians) == ""


def test_degrees_in_new_data_are_noticed():
    fit = bm.fit(bm.Mixture(1, bm.VonMises()), np.random.default_rng(0).vonmises(0, 4, 50), EM, progress=False)
    with pytest.warns(bm.DataWarning, match="'x0' holds 90.0 in row 1.*degrees"):
        fit.score_samples([1.0, 90.0])


def test_shares_for_weights_are_named():
    counts, edges = np.histogram(TABLE["a"], 30)
    with pytest.warns(bm.FitWarning, match="sample_weight looks like shares"):
        assert not bm.fit(bm.Mixture(2), edges[1:], EM, sample_weight=counts / 600, progress=False).diagnostics.ok
    for weight in counts / 6, counts / 600 / np.diff(edges), counts * 1234.567:
        assert "sample_weight" in doubts(bm.Mixture(2), edges[1:], sample_weight=weight)
    for weight in counts, counts * 1000, np.linspace(0.2, 1.8, 30):
        assert doubts(bm.Mixture(2), edges[1:], sample_weight=weight) == ""


@pytest.mark.parametrize("weight", [1e-12, 1e9, 1e300, 1e308])
def test_weights_that_no_count_could_be_are_refused(weight):
    with pytest.raises(bm.DataError, match="sample_weight adds up to"):
        bm.fit(bm.Mixture(2), TABLE, "em", sample_weight=np.full(600, weight))


@pytest.mark.parametrize(
    "model",
    [
        bm.Mixture(2, bm.Gaussian(priors={"mu": dist.Normal()})),
        bm.Mixture(2, bm.Regression("a ~ b", bm.Gaussian(priors={"sigma": dist.HalfNormal()}))),
        bm.Mixture(2, weights=bm.Dirichlet(0.01)),
        bm.Mixture(2, weights=bm.StickBreaking()),
        bm.Mixture(2, weights=bm.Gated("~ a", scale=0.1)),
    ],
    ids=repr,
)
def test_priors_under_maximum_likelihood_name_map(model):
    with pytest.raises(bm.FitWarning, match="map=True"):
        bm.fit(model, TABLE, "em", progress=False)
    assert doubts(model, TABLE, bm.EM(map=True)) == ""


def test_other_ignored_options_are_named(fit):
    assert "start_clusters" in doubts(bm.Mixture(2), TABLE, bm.Gibbs(start_clusters=2))
    assert doubts(bm.Mixture(2, weights=bm.Gated("~ a")), TABLE) == ""
    for option in {"folds": 5}, {"subsample": 200}:
        with pytest.warns(bm.FitWarning, match=f"{next(iter(option))} is ignored"):
            bm.compare({"two": fit}, **option)


@pytest.mark.parametrize("n_items", [4, 10], ids=["overlapping", "distinct"])
@pytest.mark.parametrize("engine", [EM, bm.Gibbs(draws=200, chains=2)], ids=["em", "gibbs"])
def test_an_item_that_one_class_was_never_asked_is_named(engine, n_items):
    rng, z = np.random.default_rng(0), np.arange(600) < 240
    answers = pd.DataFrame(1.0 * (rng.random((600, n_items + 1)) < np.where(z, 0.15, 0.85)[:, None])).add_prefix("q")
    fit = checked_fit(bm.Mixture(2), answers.assign(q0=answers["q0"].mask(z)), engine, expect=["mixing", "unobserved"])
    assert any("Component 1" in m and "'q0'" in m and "says nothing" in m for m in fit.diagnostics.messages)
    at_random = answers.assign(q0=answers["q0"].mask(rng.random(600) < 0.9))
    assert "unobserved" not in kinds(checked_fit(bm.Mixture(2), at_random, engine, expect=["mixing"]))


def test_columns_that_are_never_seen_together_are_named():
    odd = np.arange(600) % 2 > 0
    apart = TABLE.assign(a=TABLE["a"].mask(odd), b=TABLE["b"].mask(~odd))
    assert "No row has both columns 'a' and 'b'" in doubts(bm.Mixture(2), apart)
    assert doubts(bm.Mixture(2, bm.Gaussian("diag")), apart) == ""


def test_rounding_onto_a_point_mass_is_named():
    model, y = bm.Mixture(2, [bm.PointMass(), bm.Gaussian()]), np.r_[np.zeros(50), TABLE["a"]]
    assert "rounded to values such as 0" in doubts(model, y.round(1))
    assert doubts(model, y.round(4)) == ""


def test_blank_rows_leave_the_criteria_unchanged(fit):
    padded = bm.fit(bm.Mixture(2), TABLE.reindex(range(1000, 1700)), EM, progress=False)
    assert (padded.aic, padded.bic, padded.icl) == pytest.approx((fit.aic, fit.bic, fit.icl), abs=1e-3)
    assert bm.compare({"padded": padded})["bic"].item() == pytest.approx(fit.bic, abs=1e-3)


def test_blank_rows_leave_standard_errors_and_the_verdict_unchanged():
    """Nineteen rows in twenty are blank. They have the same probabilities `pi`, and so would pass for twins."""
    y = TABLE["a"].reindex(range(1000, 13000))
    plain, padded = (bm.fit(bm.Mixture(2), data, EM, progress=False) for data in (y.dropna(), y))
    assert padded.diagnostics.messages == []
    first, second = (bm.compare({"two": fit}, "kfold", folds=2, progress=False).iloc[0] for fit in (plain, padded))
    assert second["se"] == pytest.approx(first["se"], rel=0.1)  # the folds differ
    sampled = checked_fit(bm.Mixture(2), y[:700], bm.Gibbs(draws=200))
    for elpd in sampled.loo(), sampled.waic():
        assert elpd.se == pytest.approx(np.sqrt(600 * elpd.elpd_i[:600].var(ddof=1)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_documents_without_words_are_blank_rows(form):
    words = np.random.default_rng(0).multinomial(20, np.repeat([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]], 50, axis=0))
    model, padded = bm.Mixture(2, bm.Multinomial()), np.r_[words, 0 * words]
    first, second = (bm.fit(model, form(data), EM, progress=False) for data in (words, padded))
    assert second.bic == pytest.approx(first.bic, abs=1e-3)


def test_a_wild_cell_of_a_sparse_matrix_is_named():
    counts = np.random.default_rng(0).poisson(0.5, (200, 30))
    assert doubts(bm.Mixture(2, bm.Poisson()), sparse.csr_array(counts)) == ""
    counts[17, 4] = 123456789
    assert "Column 4 holds 123456789.0 in row 17" in doubts(bm.Mixture(2, bm.Poisson()), sparse.csr_array(counts))


@pytest.mark.parametrize(
    ("family", "values", "wild"),
    [
        (bm.Gaussian(), RNG.normal(size=600), 300),
        (bm.Gamma(), RNG.uniform(18, 90, 600).round(), 999),
        (bm.Poisson(), RNG.integers(1, 6, 600), 99),
    ],
    ids=["slipped point", "age", "rating"],
)
def test_a_slipped_point_and_the_usual_codes_are_wild_much_nearer(family, values, wild):
    assert doubts(bm.Mixture(2, family), values) == ""
    assert f"holds {wild}.0 in row 600" in doubts(bm.Mixture(2, family), np.r_[values, float(wild)])


@pytest.mark.parametrize(("family", "slipped"), [(bm.Gaussian(), 15), (bm.Gamma(), 2), (bm.NegativeBinomial(), 2)])
def test_cells_in_another_unit_are_named_under_light_tails(family, slipped):
    values = 1.0 + np.random.default_rng(0).negative_binomial(3, 0.1, 2000)
    assert doubts(bm.Mixture(2, family), values) == ""
    values[:slipped] *= 1001
    assert "far beyond" in doubts(bm.Mixture(2, family), values)


def test_select_names_ignored_priors_of_a_model_that_loses():
    models = [bm.Mixture(1, bm.Gaussian(priors={"mu": dist.Normal()})), bm.Mixture(2)]
    with pytest.warns(bm.FitWarning, match="map=True"):
        assert bm.select(models, TABLE["a"], EM, progress=False).best.model == bm.Mixture(2)


def test_whole_survey_weights_are_told_from_large_counts():
    weight = np.random.default_rng(0).integers(5000, 90_000, 600)
    assert "scale a sample up" in doubts(bm.Mixture(2), TABLE, sample_weight=weight)
    for bins in np.linspace(-3, 8, 600), np.geomspace(0.1, 50, 600), np.linspace(-3, 8, 600).round(2):
        assert doubts(bm.Mixture(2), bins, sample_weight=weight) == ""


def test_a_row_whose_weight_fills_a_component_is_named():
    with pytest.warns(bm.FitWarning, match="collapsed in columns 'a' and 'b'.*row 1007"):
        bm.fit(bm.Mixture(2), TABLE, EM, sample_weight=np.where(TABLE.index == 1007, 9999, 1), progress=False)
