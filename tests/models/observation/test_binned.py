"""Values that are known only to lie in a bin."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesmix as bm
from tests.families.test_censored import FAMILIES
from tests.helpers import checked_fit, kinds
from tests.models.observation.oracles import assert_scores, estimated, published, rough

RNG = np.random.default_rng(0)
# Closed, open at either end in each spelling, from the edge of a domain, exact, and missing.
ENDS = [(0.2, 0.5), (0.4, 0.45), (np.nan, 0.3), (-np.inf, 0.6), (0.7, np.inf), (0.3, np.nan), (0, 0.1), (0.6, 0.6)]
TABLE = pd.DataFrame([*ENDS, (0.8, 0.8), (0.15, 0.15), (np.nan, np.nan), (0.5, 0.9)] * 3, columns=["from", "to"])
LOWER, UPPER = TABLE["from"].fillna(-np.inf).to_numpy(), TABLE["to"].fillna(np.inf).to_numpy()
LENGTHS = RNG.normal(np.repeat([10, 20], [1200, 800]), 2)


def histogram(edges):
    return pd.DataFrame({"from": edges[:-1], "to": edges[1:], "count": np.histogram(LENGTHS, edges)[0]})


def of_histogram(table, k=2, engine="em", family=None, **options):
    model = bm.Mixture(k, family or bm.Binned(bm.Gaussian(), "from", "to"))
    return checked_fit(model, table, engine, sample_weight=table["count"], **options)


@pytest.mark.parametrize(("key", "form"), [("free", "full"), ("equal", "tied")])
def test_pearsons_crabs_match_mixdist(reference, key, form):
    table, entry = published(reference, "binned_pearson_crabs")
    fit, answer = of_histogram(table, family=bm.Binned(bm.Gaussian(form), "lower", "upper")), entry["fits"][key]
    assert fit.log_likelihood == pytest.approx(answer["loglik"], abs=1e-3)
    assert fit.record.draws.target.n_free == answer["n_parameters"]
    np.testing.assert_allclose(fit.summary("mu")["mean"], answer["means"][::-1], atol=1e-4)
    np.testing.assert_allclose(fit.summary("mu")["sd"], answer["se"]["means"][::-1], rtol=0.1)
    assert fit.impute().columns.name is None  # its "lower" is the bins', and no interval's


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("cut", [-np.inf, 0.05])
def test_a_bin_has_its_mass(name, cut):
    (family, latent), binned = FAMILIES[name], bm.Binned(FAMILIES[name][0], "from", "to")
    fit, components = rough(bm.Truncated(binned, cut), TABLE)

    def log_density(own):
        one = latent(own)
        return np.log(np.where(LOWER == UPPER, one.pdf(LOWER), one.cdf(UPPER) - one.cdf(np.maximum(LOWER, cut))))

    assert_scores(fit, components, log_density, lambda own: latent(own).sf(cut))
    assert fit.posterior["feature"].values.tolist() == ["from to to"] and type(fit.model.family.latent) is type(family)


def test_a_histogram_is_fitted_drawn_and_filled_in_its_own_bins():
    table = histogram(np.r_[-np.inf, 7, 9, 10, 13, 16, 19, 23, np.inf])
    fit = of_histogram(table, engine=None, family=bm.Columns({"length": bm.Binned(bm.Gaussian(), "from", "to")}))
    figures = fit.summary(["length.mu", "length.sigma"])
    assert fit.diagnostics.ok and (abs(figures["mean"] - [10, 20, 2, 2]) < 3.5 * figures["sd"]).all()
    drawn = fit.sample(20_000).value_counts(["from", "to"]).sort_index()
    assert drawn.index.tolist() == list(zip(table["from"], table["to"], strict=True))
    np.testing.assert_allclose(drawn / 20_000, np.exp(fit.score_samples()), atol=0.012)
    value, lower, upper = (one["length"] for one in fit.impute(prob=0.9))
    assert ((table["from"] <= lower) & (lower < value) & (value < upper) & (upper <= table["to"])).all()
    assert value.iloc[-1] == pytest.approx(LENGTHS[LENGTHS > 23].mean(), abs=0.35)


def test_rounding_adds_no_variance():
    rounded = 3 * np.round(LENGTHS / 3)
    table = pd.DataFrame({"length": rounded, "from": rounded - 1.5, "to": rounded + 1.5})
    binned = bm.Columns({"length": bm.Binned(bm.Gaussian("tied"), "from", "to")})
    fit, components = estimated(binned, table)
    assert components[0]["length.sigma"] == pytest.approx(2, abs=0.08)  # and 2.18 if the rounding is ignored
    plain = checked_fit(bm.Mixture(2, bm.Gaussian("tied")), table[["length"]], "em")
    with pytest.raises(bm.DataError, match="different data"):
        bm.compare({"binned": fit, "plain": plain}, "bic")


def test_times_between_visits_are_drawn_between_visits():
    time, first = RNG.weibull(2, 400) * 5, RNG.uniform(0.5, 1.5, 400)
    lower = first * np.floor(np.minimum(time, 6) / first)
    table = pd.DataFrame({"from": lower, "to": np.where(time < lower + first, lower + first, np.nan)})
    fit, (own,) = estimated(bm.Binned(bm.Weibull(), "from", "to"), table, 1)
    _, (again,) = estimated(fit.model.family, fit.sample(10_000).reset_index(drop=True), 1)
    for name in "scale", "concentration":
        assert again[name] == pytest.approx(own[name], rel=0.04)


def test_a_binned_response_with_a_random_intercept():
    table = pd.DataFrame({"id": np.arange(45) // 3, "x": RNG.normal(size=45)})
    y = np.round(table["x"] + RNG.normal(size=15).repeat(3) + RNG.normal(size=45))
    table = table.assign(low=(y - 0.5).where(y > -2), high=y + 0.5)
    fit, components = rough(bm.Regression("y ~ x + (1 | id)", bm.Binned(bm.Gaussian(), "low", "high")), table)

    def log_density(own):
        def of(rows):
            ends = (
                rows[["low", "high"]].fillna(-np.inf).to_numpy().T
                - own["coef"][0]
                - own["coef"][1] * rows["x"].to_numpy()
            )
            b = np.linspace(-9, 9, 2001)[:, None, None]
            mass = np.diff(stats.norm.cdf(ends - b * own["random_sd"], scale=own["sigma"]), axis=1).prod((1, 2))
            return np.log(integrate.trapezoid(mass * stats.norm.pdf(b.ravel()), b.ravel()))

        return np.array([of(rows) for _, rows in table.groupby("id")])

    assert_scores(fit, components, log_density)
    assert np.isfinite(fit.predict_response({"x": [0.0, 1.0]})).all(axis=None)


def test_bins_that_would_mislead_are_named():
    table = histogram(np.arange(2, 30, 3.0))
    with pytest.raises(bm.DataWarning, match=r"has one row.*sample_weight"):
        bm.fit(bm.Mixture(1, bm.Binned(bm.Gaussian(), "from", "to")), table, "em", progress=False)
    with pytest.raises(bm.DataWarning, match="don't meet: one ends at 4, and the next begins at 5"):
        of_histogram(table.assign(to=table["to"] - 1))
    few = histogram(np.r_[-np.inf, 10, 15, 20, np.inf])
    assert "unidentified" in kinds(of_histogram(few, expect=["unidentified", "collapsed"]))


@pytest.mark.parametrize(
    ("family", "table", "message"),
    [
        (lambda: bm.Binned(bm.Gaussian(), 0, 1), TABLE, "names of two columns"),
        (lambda: bm.Binned(bm.Gaussian(), "to", "from"), TABLE, "holds no value in row 0"),
        (lambda: bm.Binned(bm.Gaussian(), "from", "end"), TABLE, "lacks column 'end'"),
        (lambda: bm.Binned(bm.Poisson(), "from", "to"), TABLE, "measurements on a line"),
        (lambda: bm.Binned(bm.Gamma(), "from", "to"), TABLE - 0.5, "in row 0.*above 0"),
        (lambda: bm.Censored(bm.Binned(bm.Gamma(), "from", "to"), upper=1), TABLE, "bin with an open end"),
        (lambda: bm.Truncated(bm.Binned(bm.Gamma(), "from", "to"), 0.1), TABLE, "in row 6.*truncated"),
        (lambda: bm.Columns({("a", "b"): bm.Binned(bm.Gamma(), "from", "to")}), TABLE, "describes one value"),
    ],
)
def test_bad_input_is_refused(family, table, message):
    with pytest.raises(bm.BayesmixError, match=message):
        bm.fit(bm.Mixture(2, family()), table, "em", progress=False)
