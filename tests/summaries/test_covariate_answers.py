"""Models with covariates against outside answers, their own programs and simulated truth."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special

import bayesmix as bm
from bayesmix.analysis.posterior import relabel
from bayesmix.engines.base import Draws
from bayesmix.runtime import Progress, computing
from models import experts, growth, regression
from tests.helpers import checked_fit, kinds, mcse
from tests.regressions import COEF, GATE, crossing_lines, padded, visits

CASES = {
    "tonedata_k2_regression": bm.Mixture(2, bm.Regression("tuned ~ stretchratio")),
    "NPreg_k2_regression": bm.Mixture(2, bm.Regression("yn ~ x + I(x**2)")),
    "NPreg_k2_poisson_regression": bm.Mixture(2, bm.Regression("yp ~ x", bm.Poisson())),
    "cheating_k2_GPA": bm.Mixture(2, weights=bm.Gated("~ GPA")),
    "election_k3_PARTY": bm.Mixture(3, bm.Categorical(), weights=bm.Gated("~ PARTY")),
}
PRIORS = {"coef": dist.Normal(0, 5), "sigma": dist.HalfNormal(2)}
EXPERTS = bm.Mixture(2, bm.Regression("y ~ x"), weights=bm.Gated("~ x"))


@pytest.fixture(params=CASES)
def case(request, reference, answers):
    answer = answers[request.param]
    table = pd.read_csv(reference / answer["file"])
    if "items" in answer:
        table = table[[*answer["items"], answer["covariate"]]].dropna()
    assert len(table) == answer["N"]
    return CASES[request.param], table, answer


def test_default_em_reaches_the_known_optimum(case):
    model, table, answer = case
    fit, known = checked_fit(model, table, "em", expect=["dependence"]), answer["reference"]
    log_likelihood = fit.score_samples().sum()
    assert log_likelihood > answer["must_reach"] - 0.02 and "collapsed" not in kinds(fit)
    order = np.argsort(known["weights"])[::-1]
    np.testing.assert_allclose(fit.posterior["pi"][0, 0], np.array(known["weights"])[order], atol=1e-3)
    if "coef" in known:
        np.testing.assert_allclose(fit.posterior["coef"][0, 0], np.array(known["coef"])[order], atol=1e-3)
    else:
        expected = np.ravel(known["logit_coef_intercept_slope_vs_first_class"][1:])
        np.testing.assert_allclose(fit.contrasts()["mean"], expected, atol=1e-3)
        assert fit.aic == pytest.approx(2 * answer["n_params"] - 2 * log_likelihood)


def test_relabelling_restores_gate_coefficients():
    """Draws of three classes are shuffled through the raw parameters, where the gate is coded by contrasts."""
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 90)
    table = pd.DataFrame({"x": x, "y": rng.normal(10 * np.digitize(x + rng.normal(0, 0.2, 90), [0, 0.6]))})
    gate = np.array([[1.0, -5.0], [0.5, 1.0], [-1.5, 4.0]]) + rng.normal(0, 0.1, (40, 3, 2))
    gate -= gate.mean(1, keepdims=True)
    orders = rng.permuted(np.tile(np.arange(3), (40, 1)), axis=1)
    with computing(), Progress(False) as progress:
        binding, rows = bm.Mixture(3, bm.Gaussian(), weights=bm.Gated("~ x"))._bind(table)
        shuffled = [binding.target.weights.from_report({"gate": g[o]}) for g, o in zip(gate, orders, strict=True)]
        params = {
            "gate_contrasts": np.array([[draw["gate_contrasts"] for draw in shuffled]]),
            "mu": 10.0 * orders[None, ..., None],
            "precision": np.ones((1, 40, 3, 1)),
            "scale": np.ones((1, 40, 1)),
        }
        draws = Draws(binding.target, params, {"total_log_likelihood": np.zeros((1, 40))}, (), rows)
        reported = relabel(draws, binding.variables, progress).reported
    np.testing.assert_allclose(reported["gate"], gate, atol=1e-10)
    np.testing.assert_allclose(reported["pi"], special.softmax(gate @ [np.ones(90), x], 1).mean(2))


@pytest.mark.slow
def test_default_nuts_converges(case):
    diagnostics = checked_fit(*case[:2], expect=["dependence", *["family"] * ("tuned" in case[1])]).diagnostics
    assert diagnostics.max_rhat <= 1.01 and diagnostics.min_ess > 400 and not diagnostics.divergences


@pytest.mark.slow
def test_the_warning_of_heavy_tails_in_the_tones_is_true(reference):
    """Student errors predict far better, and give a class another size than normal ones allow."""
    table, formula = pd.read_csv(reference / "tonedata.csv"), "tuned ~ stretchratio"
    normal = checked_fit(bm.Mixture(2, bm.Regression(formula)), table, expect=["family"])
    student = checked_fit(bm.Mixture(2, bm.Regression(formula, bm.StudentT())), table)
    assert [problem.kind for problem in normal.diagnostics.problems] == ["family"]
    assert student.score_samples().sum() > normal.score_samples().sum() + 50
    assert student.posterior["pi"][..., 0].mean() < normal.posterior["pi"][..., 0].quantile(0.055)
    assert np.mean(np.asarray(normal.predict()) != np.asarray(student.predict())) > 0.2


@pytest.mark.slow
@pytest.mark.parametrize("program", [regression, experts, growth])
def test_posteriors_equal_those_of_the_programs(program):
    grouped, gated = program is growth, program is experts
    table = visits(np.resize([2, 5, 3], 40))[0] if grouped else crossing_lines(gated=gated)[0]
    family = bm.Regression("y ~ time" if grouped else "y ~ x", priors=PRIORS)
    model = bm.Mixture(2, family, weights=bm.Gated("~ x") if gated else None)
    ours = bm.fit(model, table, groups="subject" if grouped else None, progress=False).posterior
    own = bm.from_numpyro(program.model, dims=program.DIMS)
    theirs = bm.fit(own, padded(table) if grouped else table, seed=1, progress=False).posterior
    for name in "coef", "sigma", "gate" if gated else "pi":
        a, b = ours[name].to_numpy(), theirs[name].to_numpy()
        for method, statistic in ("mean", np.mean), ("sd", np.std):
            error = np.hypot(mcse(a, method), mcse(b, method))
            assert (np.abs(statistic(a, (0, 1)) - statistic(b, (0, 1))) < 4 * error).all(), (name, method)


@pytest.mark.slow
def test_intervals_cover_simulated_coefficients():
    n_tables, covered = 28, []
    for seed in range(n_tables):
        fit = checked_fit(
            EXPERTS,
            crossing_lines(550, seed, gated=True)[0],
            bm.NUTS(draws=600, chains=1),
            seed=seed,
            expect=["mixing"],
        )
        lower, upper = np.quantile(fit.posterior["coef"][0], [0.055, 0.945], axis=0).reshape(2, -1)
        gate = fit.contrasts(reference=1)
        truth = np.append(COEF, GATE)
        covered.append((np.append(lower, gate["lower"]) < truth) & (truth < np.append(upper, gate["upper"])))
    rate, error = np.mean(covered), np.mean(covered, 1).std(ddof=1) / np.sqrt(n_tables)
    print(f"89% intervals cover {rate:.3f} +- {error:.3f}; by coefficient {np.mean(covered, 0)}")
    assert abs(rate - 0.89) < 3 * error


@pytest.mark.slow
def test_svi_agrees_with_nuts():
    table = crossing_lines(550, gated=True)[0]
    exact, rough = (checked_fit(EXPERTS, table, engine).posterior for engine in ("nuts", "svi"))
    for name in "pi", "gate", "coef", "sigma":
        a, b = exact[name].to_numpy(), rough[name].to_numpy()
        assert (np.abs(a.mean((0, 1)) - b.mean((0, 1))) < 0.25 * a.std((0, 1))).all()
        np.testing.assert_allclose(b.std((0, 1)), a.std((0, 1)), rtol=0.2)
