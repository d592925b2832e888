"""Censored values, however they were written down."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm

N, EM, RNG = 600, bm.EM(starts=4), np.random.default_rng(0)
END = RNG.uniform(3, 20, N)
EVENT = np.where(RNG.random(N) < 0.4, np.inf, 4 * RNG.weibull(1.5, N))
PATIENTS = pd.DataFrame({"time": np.minimum(EVENT, END), "end": END})
STATUS = pd.DataFrame({"time": PATIENTS["time"], "status": (EVENT < END).astype(int)})
LEAD = pd.Series(RNG.lognormal(np.where(np.arange(N) < 350, -0.7, 2), 0.5), name="lead")


def cure(data, **bounds):
    model = bm.Mixture(2, [bm.Censored(bm.Weibull(), **bounds), bm.PointMass(np.inf)])
    return bm.fit(model, data, EM, progress=False)


def cured(fit):
    return fit.summary("pi")["mean"].iloc[1]


@pytest.fixture(scope="module")
def exact():
    return cure(PATIENTS, upper="end")


@pytest.mark.parametrize(
    ("column", "stored", "error"),
    [
        ("time", lambda cells: cells.astype("float32"), 1e-5),
        ("end", lambda cells: cells.astype("float32"), 1e-5),
        ("time", lambda cells: cells.round(4), 1e-4),
        ("end", lambda cells: cells.round(3), 1e-4),
        ("time", lambda cells: cells.round(3).astype("float32"), 1e-4),
        ("time", lambda cells: np.floor(100 * cells) / 100, 5e-3),  # an event may fall within a step of its end
        ("time", lambda cells: cells.round(1).clip(lower=0.1), 5e-3),
        ("time", lambda cells: cells.map("{:.6g}".format).astype(float), 1e-4),
        ("time", lambda cells: cells * 365.25 / 365.25, 1e-9),
    ],
    ids=["float32", "float32 end", "4 decimals", "rounded end", "both", "cut", "1 decimal", "6 digits", "other units"],
)
def test_round_off_at_a_bound_is_at_the_bound(exact, column, stored, error, tmp_path):
    table = PATIENTS.assign(**{column: stored(PATIENTS[column])})
    fit = cure(table, upper="end")
    assert cured(exact) == pytest.approx(np.isinf(EVENT).mean(), abs=0.03)
    assert cured(fit) == pytest.approx(cured(exact), abs=error)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(bm.load(tmp_path / "fit.nc").predict_proba(table[:3]), fit.predict_proba()[:3])
    np.testing.assert_allclose(exact.predict_proba(table), exact.predict_proba(), atol=0.05)


def test_one_bound_may_have_been_rounded_in_the_data():
    time = np.minimum(EVENT, 1826 / 365.25).round(3)
    assert cured(cure(time, upper=1826 / 365.25)) == pytest.approx(cured(cure(time, upper=4.999)), abs=1e-3)


@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        (RNG.normal(4.9, 0.2, N).clip(max=5), {"upper": 5}),
        (RNG.lognormal(0, 2, N).clip(min=0.01), {"lower": 0.01}),
        (np.ceil(RNG.exponential(4, N)), {"lower": 0.5}),
        (np.floor(RNG.exponential(40, N)), {"lower": 0.5}),
    ],
    ids=["ceiling", "skewed", "whole numbers", "whole numbers from 0"],
)
def test_values_that_crowd_a_bound_stay_exact(values, bounds):
    fit = bm.fit(bm.Mixture(1, bm.Censored(bm.Gaussian(), **bounds)), values, EM, progress=False)
    normal = stats.norm(*fit.summary(["mu", "sigma"])["mean"])
    lower, upper = bounds.get("lower", -np.inf), bounds.get("upper", np.inf)
    terms = np.select(
        [values <= lower, values >= upper], [normal.logcdf(lower), normal.logsf(upper)], normal.logpdf(values)
    )
    assert fit.log_likelihood == pytest.approx(terms.sum())


@pytest.mark.parametrize("spelt", [lambda s: s, lambda s: s == 1, lambda s: s.map({0: "no", 1: "Yes"})])
def test_an_event_indicator_gives_the_fit_of_the_bounds(exact, spelt):
    fit = cure(STATUS.assign(status=spelt(STATUS["status"])), event="status")
    assert fit.log_likelihood == pytest.approx(exact.log_likelihood, abs=1e-6)
    np.testing.assert_allclose(fit.predict_proba(), exact.predict_proba(), atol=1e-4)


def test_an_event_fit_equals_scipy_and_is_saved_and_drawn_from(tmp_path):
    fit = bm.fit(bm.Mixture(1, bm.Censored(bm.Weibull(), event="status")), STATUS, EM, progress=False)
    shape, _, scale = stats.weibull_min.fit(
        stats.CensoredData.right_censored(STATUS["time"], STATUS["status"] == 0), floc=0
    )
    assert fit.summary(["scale", "concentration"])["mean"].tolist() == pytest.approx([scale, shape], rel=1e-3)
    fit.save(tmp_path / "fit.nc")
    surviving = np.exp(bm.load(tmp_path / "fit.nc").score_samples({"time": [1.0, 5.0], "status": [0, 0]}))
    np.testing.assert_allclose(surviving, stats.weibull_min.sf([1, 5], shape, scale=scale), rtol=1e-3)

    drawn = cure(STATUS, event="status").sample(20_000)
    assert np.isfinite(drawn["time"]).all()
    assert drawn["status"].mean() == pytest.approx(STATUS["status"].mean(), abs=0.03)  # 1.5 errors of the table's


def test_a_prediction_does_not_read_the_event():
    table = STATUS.assign(x=RNG.normal(size=N))
    fit = bm.fit(bm.Mixture(1, bm.Regression("time ~ x", bm.Censored(bm.Weibull(), event="status"))), table, EM)
    pd.testing.assert_frame_equal(fit.predict_response(table[:20]), fit.predict_response(table[["x"]][:20]))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (STATUS.assign(status=STATUS["status"] + 1), "'status' holds 2.*subtract 1"),
        (STATUS.assign(status=STATUS["status"].mask(STATUS.index == 7)), "'status' holds nan in row 7"),
        (STATUS[["time"]], "lacks column 'status'"),
        (STATUS.assign(age=END), "one column of times"),
    ],
)
def test_an_event_that_cannot_be_read_is_refused(table, message):
    with pytest.raises(bm.BayesmixError, match=message):
        cure(table, event="status")


def test_censored_times_that_were_left_blank_are_named():
    blank = PATIENTS.assign(time=PATIENTS["time"].where(EVENT < END))
    with pytest.raises(bm.DataError, match="'time' is blank just where 'end' has a bound"):
        cure(blank.assign(end=blank["end"].where(EVENT > END)), upper="end")
    with pytest.raises(bm.DataWarning, match="No value of column 'time' is censored"):
        cure(blank, upper="end")


@pytest.mark.parametrize("bounds", [{"upper": "end"}, {"event": "status"}], ids=str)
def test_a_survival_time_on_each_visit_counts_once(bounds):
    table = PATIENTS.join(STATUS["status"]).assign(id=np.arange(N))
    model = bm.Mixture(1, bm.Columns({"time": bm.Censored(bm.Weibull(), **bounds)}))
    once = bm.fit(model, table, EM, progress=False)
    visits = table.loc[table.index.repeat(np.ceil(table["time"]).astype(int))].sample(frac=1, random_state=0)
    assert bm.fit(model, visits, EM, groups="id", progress=False).log_likelihood == pytest.approx(once.log_likelihood)
    with pytest.raises(bm.DataError, match="varies within subject"):
        bm.fit(
            model,
            visits.assign(status=visits["status"] * ~visits["id"].duplicated(), end=np.arange(len(visits)) + 1),
            EM,
            groups="id",
        )


@pytest.mark.parametrize("mark", ["<0.5", "< 0.50", "≤0.5"])
def test_a_cell_that_states_its_limit_is_censored(mark):
    written, model = LEAD.astype(object).mask(LEAD < 0.5, mark), bm.Mixture(2, bm.Censored(bm.LogNormal(), lower=0.5))
    expected = bm.fit(model, LEAD.clip(lower=0.5), EM, progress=False)
    fit = bm.fit(model, written, EM, progress=False)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood)
    np.testing.assert_allclose(expected.predict_proba(written), fit.predict_proba(), atol=1e-6)
    assert fit.impute(written.mask(written.index == 0))["lead"].iloc[1:].tolist() == written.iloc[1:].tolist()


def test_stated_limits_need_no_family():
    values = np.log(LEAD)
    written = values.astype(object).mask(values < -1, "<-1").mask(values > 2.5, ">2.5")
    expected = bm.fit(bm.Mixture(2, bm.Censored(bm.Gaussian(), -1, 2.5)), values, EM, progress=False).log_likelihood
    assert bm.fit(bm.Mixture(2), written, EM, progress=False).log_likelihood == pytest.approx(expected)
    assert bm.cluster(written, range(1, 4), EM, progress=False).best.log_likelihood == pytest.approx(expected)


def test_a_limit_that_the_model_has_no_place_for_is_refused():
    written = LEAD.astype(object).mask(LEAD < 0.5, "<0.5")
    with pytest.raises(bm.DataError, match=r"'<0.5'.*Censored\(Gaussian\(\), lower=0.5\)"):
        bm.fit(bm.Mixture(2, bm.LogNormal()), written)
    for family in None, bm.Censored(bm.LogNormal(), lower=0.5):
        with pytest.raises(bm.DataError, match='lower="limit"'):
            bm.fit(bm.Mixture(2, family), written.mask(written.index == 7, "<2"))


def test_an_infinite_bound_is_none():
    first, second = (bm.Censored(bm.LogNormal(), 0.5, upper) for upper in (None, np.inf))
    fits = [bm.fit(bm.Mixture(2, family), LEAD, EM, progress=False) for family in (first, second)]
    assert fits[0].log_likelihood == fits[1].log_likelihood
