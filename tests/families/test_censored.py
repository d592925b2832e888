"""Censored values against SciPy's tails, and the models that they make."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate, stats

import bayesmix as bm
from bayesmix.backends import traced
from bayesmix.engines.feed import Feed
from bayesmix.families.integrals.tails import log_tail
from bayesmix.runtime import computing
from models import cure
from tests.families.regression.test_covariate_densities import program_densities
from tests.helpers import checked_fit, kinds
from tests.trajectories import estimates, look

TAILS = {
    "gamma": (dist.Gamma, lambda a, rate: stats.gamma(a, scale=1 / rate), [(0.05, 2), (1, 2), (7, 0.1), (3e4, 1)]),
    "beta": (dist.Beta, stats.beta, [(0.3, 0.3), (0.5, 1e4), (2, 3), (1e4, 1e4)]),
    "t": (dist.StudentT, stats.t, [(1, 0), (3, 1), (30, -2), (1e5, 0)]),
}


@traced
def tails(distribution, bound):
    return log_tail(distribution, bound, False), log_tail(distribution, bound, True)


@pytest.mark.parametrize("name", TAILS)
def test_integrated_tails_are_accurate_far_out(name):
    ours, theirs, shapes = TAILS[name]
    shapes = np.array(shapes, float).T
    reference = theirs(*shapes)
    bound = reference.ppf(np.array([[1e-12], [0.01], [0.4], [0.5], [0.7], [0.9999]]))
    with computing():
        below, above = tails(ours(*shapes, validate_args=False), bound)
    np.testing.assert_allclose([below, above], [reference.logcdf(bound), reference.logsf(bound)], atol=2e-7)


@dataclass(frozen=True, repr=False)
class Own(bm.Family):
    kind: type = dist.Logistic

    def parameters(self):
        return {"mu": bm.Parameter(dist.Normal()), "width": bm.Parameter(dist.HalfNormal())}

    def distribution(self, params):
        return self.kind(params["mu"], params["width"])


class WithoutCdf(dist.Logistic):
    def cdf(self, value):
        raise NotImplementedError


FAMILIES = {
    "gaussian": (bm.Gaussian("diag"), lambda p: stats.norm(p["mu"], p["sigma"])),
    "t": (bm.StudentT(), lambda p: stats.t(p["df"], p["mu"], p["sigma"])),
    "log-normal": (bm.LogNormal(), lambda p: stats.lognorm(p["sdlog"], scale=np.exp(p["meanlog"]))),
    "gamma": (bm.Gamma(), lambda p: stats.gamma(p["concentration"], scale=p["mu"] / p["concentration"])),
    "beta": (bm.Beta(), lambda p: stats.beta(p["mu"] * p["concentration"], (1 - p["mu"]) * p["concentration"])),
    "weibull": (bm.Weibull(), lambda p: stats.weibull_min(p["concentration"], scale=p["scale"])),
    "your own": (Own(), lambda p: stats.logistic(p["mu"], p["width"])),
}
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(0, 1, (30, 2)), columns=["a", "b"]).mask(RNG.random((30, 2)) < 0.1)
TABLE["end"] = np.resize([0.5, np.nan, 0.7, np.inf, 0.6], 30)
TABLE.loc[:1, "a"] = 0.5, 0.0  # at a bound, and past one to where some families have no density
END = TABLE[["end"]].fillna(np.inf).to_numpy()


def censored(own, y):
    return np.nansum(np.select([y <= 0.2, y >= END], [own.logcdf(0.2), own.logsf(END)], own.logpdf(y)), 1)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_value_at_or_past_a_bound_has_the_mass_of_the_tail(name):
    (family, latent), table = FAMILIES[name], TABLE.drop(columns="b") if name == "t" else TABLE
    ((_, p, _, found),) = look(bm.Mixture(2, bm.Censored(family, lower=0.2, upper="end")), table)
    y = table.drop(columns="end").to_numpy()
    expected = [np.log(p["pi"][k]) + censored(latent({n: v[k] for n, v in p.items()}), y) for k in range(2)]
    np.testing.assert_allclose(found, expected, atol=1e-7)


RESPONSES = {
    "gaussian": (bm.Gaussian(), lambda eta, p: stats.norm(eta, p["sigma"])),
    "t": (bm.StudentT(), lambda eta, p: stats.t(p["df"], eta, p["sigma"])),
    "weibull": (bm.Weibull(), lambda eta, p: stats.weibull_min(p["concentration"], scale=np.exp(eta))),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_a_censored_response_is_fitted_and_predicted_within_its_bounds(name):
    (family, latent), table = RESPONSES[name], TABLE.assign(b=TABLE["b"].fillna(0.5))
    fit = checked_fit(bm.Mixture(1, bm.Regression("a ~ b", bm.Censored(family, 0.2, "end"))), table, "em")
    p = {key: value[0] for key, value in estimates(fit).items()}
    own = latent(p["coef"][0] + p["coef"][1] * table[["b"]].to_numpy(), p)
    np.testing.assert_allclose(fit.score_samples(), censored(own, table[["a"]].to_numpy()), atol=1e-7)
    predicted, levels = fit.predict_response(prob=0.5), (np.arange(4000) + 0.5) / 4000
    np.testing.assert_allclose(predicted[["lower", "upper"]], own.ppf([0.25, 0.75]).clip(0.2, END), atol=1e-6)
    np.testing.assert_allclose(predicted["mean"], own.ppf(levels).clip(0.2, END).mean(1), atol=2e-4)


@pytest.mark.parametrize("family", [bm.Gamma(), bm.Beta(), bm.StudentT()], ids=repr)
def test_an_integrated_tail_has_the_gradient_of_its_values(family):
    fit = checked_fit(bm.Mixture(1, bm.Censored(family, 0.2, "end")), TABLE[["a", "end"]], "em")
    target, u = fit.record.draws.target, np.full(fit.record.draws.target.size, 0.3)
    with fit.record.computing():
        at = partial(Feed(fit.record.rows).density(target).value_and_gradient, prior_weight=0.0)
        differences = [(at(u + step)[0] - at(u - step)[0]) / 2e-5 for step in 1e-5 * np.eye(len(u))]
        np.testing.assert_allclose(at(u)[2], differences, rtol=1e-5, atol=1e-5)


def test_gamma_components_are_recovered_from_behind_a_ceiling():
    waits = np.random.default_rng(1).gamma(6, np.repeat([2, 12], [600, 400]) / 6).clip(max=13)
    fit = bm.fit(bm.Mixture(2, bm.Censored(bm.Gamma(), upper=13)), waits, progress=False)
    found = fit.summary(["pi", "mu", "concentration"])
    assert (abs(found["mean"] - [0.6, 0.4, 2, 12, 6, 6]) < 3 * found["sd"]).all()
    assert found["sd"].iloc[3] < 0.5
    at_ceiling = (fit.sample(4000) == 13).to_numpy().mean()
    assert abs(at_ceiling - (waits == 13).mean()) < 4 * np.sqrt(at_ceiling / 1000)
    assert fit.impute([np.nan] * 50, draws=1)[0].to_numpy().max() == 13

    assert np.isclose(fit.profiles()[1]["mean"].item(), found["mean"].iloc[3])
    x, density = bm.plot.density(fit, ax=Figure().subplots()).lines[0].get_data()
    assert abs(integrate.trapezoid(density, x) - (1 - at_ceiling)) < 4 * np.sqrt(at_ceiling / 1000)

    naive = checked_fit(bm.Mixture(2, bm.Gamma()), waits, "em")
    assert any("Censored(" in message and "upper=13" in message for message in naive.diagnostics.messages)
    assert "pile" not in kinds(fit) | kinds(checked_fit(bm.Mixture(2), np.floor(waits[waits < 13]), "em"))


def follow_up(n_rows):
    rng = np.random.default_rng(0)
    end, event = rng.uniform(3, 20, n_rows), np.where(rng.random(n_rows) < 0.3, np.inf, 4 * rng.weibull(1.5, n_rows))
    return pd.DataFrame({"time": np.minimum(event, end), "end": end})


def test_a_cure_model_equals_its_program():
    priors = {"scale": dist.LogNormal(1, 1), "concentration": dist.LogNormal(0, 0.5)}
    model = bm.Mixture(2, [bm.Censored(bm.Weibull(priors=priors), upper="end"), bm.PointMass(np.inf)])
    table, differences = follow_up(20), []
    standalone = program_densities(partial(cure.model, *table.to_numpy().T), 20)
    written = program_densities(model.program(table), 20)
    for params, reported, log_prior, found in look(model, table, n_points=3):
        values = {key.removeprefix("weibull."): reported[key].squeeze() for key in reported if key != "weibull.mu"}
        expected_prior, expected = standalone(values)
        np.testing.assert_allclose(found, expected, rtol=1e-9)
        differences.append(log_prior - expected_prior - sum(np.log(value).sum() for value in values.values()))
        raw = {key: value for key, value in params.items() if key != "log_pi"} | {"pi": reported["pi"]}
        np.testing.assert_allclose(written(raw)[1], expected, rtol=1e-9)
    np.testing.assert_allclose(differences, differences[0], atol=1e-8)


def test_a_cure_model_is_recovered_and_gives_its_survival_curve():
    model = bm.Mixture(2, [bm.Censored(bm.Weibull(), upper="end"), bm.PointMass(np.inf)])
    fit = bm.fit(model, follow_up(1000), progress=False)
    found = fit.summary(["pi", "weibull.scale", "weibull.concentration"])
    assert (abs(found["mean"] - [0.7, 0.3, 4, 1.5]) < 3 * found["sd"]).all()
    times = np.array([1.0, 4.0, 30.0])
    surviving = np.exp(fit.score_samples({"time": times, "end": times}))
    np.testing.assert_allclose(surviving, 0.3 + 0.7 * np.exp(-((times / 4) ** 1.5)), atol=3 * np.sqrt(0.25 / 1000))
    assert fit.predict_proba({"time": [2.0], "end": [np.nan]}).tolist() == [[1, 0]]
    assert fit.profiles().xs("mean", axis="columns", level=1).isna().to_numpy().tolist() == [[False, True]]
    with pytest.raises(bm.ModelError, match="depends on each row's bounds"):
        bm.plot.density(fit, ax=Figure().subplots())


def test_a_class_that_never_has_the_event_makes_some_predictions_infinite():
    family = bm.Regression("time ~ 1", bm.Censored(bm.Weibull(), upper="end"))
    fit = checked_fit(bm.Mixture(2, [family, bm.PointMass(np.inf)]), follow_up(300), "em")
    p, found = estimates(fit), fit.predict_response(pd.DataFrame({"end": [np.nan, 9.0]}), prob=0.8)
    time = stats.weibull_min(p["regression.concentration"][0], scale=np.exp(p["regression.coef"][0, 0]))
    np.testing.assert_allclose(found[["lower", "upper"]], [[time.ppf(0.1 / p["pi"][0]), end] for end in (np.inf, 9)])
    np.testing.assert_allclose(found["mean"], [np.inf, p["pi"] @ [time.expect(lambda t: min(t, 9)), 9]], rtol=1e-6)


def test_a_point_mass_at_a_floor_shares_its_rows_with_the_tail():
    y = np.array([0, 0, 0, 0.5, 1, 2.5])
    ((_, p, _, found),) = look(bm.Mixture(2, [bm.Censored(bm.Gaussian(), lower=0), bm.PointMass(0)]), y)
    own = stats.norm(p["gaussian.mu"].item(), p["gaussian.sigma"].item())
    expected = [np.where(y == 0, own.cdf(0), own.pdf(y)), y == 0] * p["pi"][:, None]
    np.testing.assert_allclose(np.exp(found), expected)


def test_a_class_that_lies_past_a_bound_is_reported():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(np.repeat([[0, 0], [30, 9]], [120, 80], 0)), columns=["a", "b"])
    fit = checked_fit(
        bm.Mixture(2, bm.Columns({"a": bm.Censored(bm.Gaussian(), upper=5), "b": bm.Gaussian()})),
        table,
        "em",
        expect=["censored"],
    )
    assert any("Component 1 has next to no exact values in column 'a'" in own for own in fit.diagnostics.messages)
    assert not fit.diagnostics.ok


@pytest.mark.parametrize(("lower", "upper"), [(None, 13), (100, 104), (50, None)])
def test_simulation_needs_no_table(lower, upper):
    middle = (lower or upper) + 1
    y = bm.simulate(bm.Mixture(1, bm.Censored(bm.Gaussian(), lower, upper)), 2000, {"mu": middle, "sigma": 2}).data
    share = stats.norm.cdf(-0.5 if lower else 0.5)
    assert abs((y == (lower or upper)).to_numpy().mean() - share) < 4 * np.sqrt(0.25 / 2000)


@pytest.mark.parametrize(
    ("family", "table", "message"),
    [
        (lambda: bm.Censored(bm.Gamma()), TABLE, "needs a bound"),
        (lambda: bm.Censored(bm.Gamma(), 3, 2), TABLE, "must be below upper"),
        (lambda: bm.Censored(bm.Gamma(), upper=[1, 2]), TABLE, "name of a column"),
        (lambda: bm.Censored(bm.Poisson(), upper=5), TABLE, "measurements on a line"),
        (lambda: bm.Censored(bm.Ordinal(), upper=5), TABLE, "Ordinal"),
        (lambda: bm.Censored(bm.Regression("a ~ b"), upper=5), TABLE, r"Regression\('a ~ b', Censored"),
        (lambda: bm.Censored(bm.Gaussian(), upper="end"), TABLE, r'Gaussian\("diag"\)'),
        (lambda: bm.Censored(Own(WithoutCdf), upper="end"), TABLE, "no `cdf`"),
        (lambda: bm.Censored(bm.Gaussian(), upper="stop"), TABLE, "lacks column 'stop'"),
        (lambda: bm.Censored(bm.Gaussian(), 0.55, "end"), TABLE[["a", "end"]], "not below the upper.* row 0"),
        (lambda: bm.Censored(bm.Gaussian(), upper="b"), TABLE[["a"]].assign(b=TABLE["a"]), "none is known exactly"),
        (lambda: bm.Censored(bm.Gamma(), lower=0), TABLE["b"], "not among its values"),
        (lambda: [bm.Censored(bm.Gamma(), upper=0.9), bm.Gamma()], TABLE["b"], "same bounds"),
    ],
)
def test_bad_input_is_refused(family, table, message):
    with pytest.raises(bm.BayesmixError, match=message):
        bm.fit(bm.Mixture(2, family()), table, "em", progress=False)


def test_new_rows_need_their_bounds():
    fit = checked_fit(bm.Mixture(1, bm.Censored(bm.Gaussian(), upper="end")), TABLE[["a", "end"]], "em")
    with pytest.raises(bm.DataError, match="lacks column 'end'"):
        fit.predict(TABLE[["a"]])
