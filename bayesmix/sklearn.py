"""A scikit-learn estimator that can stand in for `GaussianMixture`. It needs the extra `sklearn`."""

from typing import Any, Self

import numpy as np
import pandas as pd

from bayesmix.engines.base import Engine
from bayesmix.families.gaussian.spec import Gaussian
from bayesmix.fitting import pipeline
from bayesmix.fitting.clustering import cluster
from bayesmix.fitting.selection import select
from bayesmix.models.mixture.spec import Mixture
from bayesmix.result.selection import Selection
from bayesmix.runtime.numerics import Array

try:
    from sklearn.base import BaseEstimator, DensityMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("bayesmix.sklearn needs scikit-learn 1.6 or later: pip install -U scikit-learn") from error

__all__ = ["BayesianMixture"]

_MAX_AUTO = 9  # components


class BayesianMixture(DensityMixin, BaseEstimator):
    """A Gaussian mixture whose predictions are averaged over the posterior. NaN cells are integrated out.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of components. "auto" chooses it from 1 to 9, or with no ceiling if the covariance is "auto" too.
    covariance_type : {"full", "tied", "diag", "spherical", "auto"} or code, default "full"
        As in `GaussianMixture`, or one of mclust's codes such as "VEV". With "auto", `bayesmix.cluster` chooses the
        family, which need not be Gaussian.
    engine : {"nuts", "svi", "gibbs", "em"} or engine, default "nuts"
        "em" gives maximum likelihood. An object such as `bayesmix.NUTS(draws=500)` sets options.
    random_state : int or RandomState, optional
        The source of the seed.
    verbose : int, default 0
        Whether to show a progress bar.

    Attributes
    ----------
    weights_, means_, covariances_ : array
        Posterior means in `GaussianMixture`'s shapes, by falling weight. A code gives the shapes of "full". So does
        "auto", where they are the moments of each component's rows.
    n_components_ : int
        The number of components in the fit.
    selection_ : Selection or None
        What was tried, if anything was "auto".
    converged_ : bool
        Whether the diagnostics found nothing wrong.
    result_ : Fit
        The whole fit, with its draws, intervals and diagnostics.

    Examples
    --------
    >>> from bayesmix.sklearn import BayesianMixture
    >>> BayesianMixture(2, random_state=0).fit(bm.datasets.faithful()).weights_.round(1)
    array([0.6, 0.4])
    """

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        covariance_type: str = "full",
        engine: str | Engine = "nuts",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.engine = engine
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the mixture to the rows of `X`. `y` is ignored."""
        family = None if self.covariance_type == "auto" else Gaussian(self.covariance_type)
        values = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", ensure_min_samples=2)
        table = pd.DataFrame(values, getattr(X, "axes", [None])[0], getattr(self, "feature_names_in_", None))
        self._labels = list(X.columns) if isinstance(X, pd.DataFrame) else list(range(values.shape[1]))
        options: dict[str, Any] = {"engine": self.engine, "seed": self._seed(), "progress": bool(self.verbose)}
        ks: Any = range(1, min(_MAX_AUTO, len(table) // 2) + 1) if self.n_components == "auto" else [self.n_components]
        self.selection_: Selection | None = None
        if family is None:
            self.selection_ = cluster(table, None if self.n_components == "auto" else ks, **options)
        elif self.n_components == "auto":
            self.selection_ = select([Mixture(k, family) for k in ks], table, **options)
        self.result_ = (
            self.selection_.best if self.selection_ else pipeline.fit(Mixture(ks[0], family), table, **options)
        )
        posterior = self.result_.posterior
        self.weights_ = posterior["pi"].to_numpy().mean((0, 1))
        self.n_components_ = len(self.weights_)
        if family is None:
            self.means_, self.covariances_ = _moments(values, self.result_.predict_proba())
        else:
            self.means_, self.covariances_ = posterior["mu"].to_numpy().mean((0, 1)), self._covariances(posterior)
        self.converged_ = self.result_.diagnostics.ok
        return self

    def _covariances(self, posterior: Any) -> Array:
        if "cov" in posterior and self.covariance_type not in ("diag", "spherical"):
            matrices = posterior["cov"].to_numpy().mean((0, 1))
            return matrices[0] if self.covariance_type == "tied" else matrices
        variances = (posterior["sigma"].to_numpy() ** 2).mean((0, 1))
        if self.covariance_type in ("diag", "spherical"):
            return variances[:, 0] if self.covariance_type == "spherical" else variances
        return variances[..., None] * np.eye(variances.shape[1])

    def _seed(self) -> int:
        """A whole number is used as it is, so that the result is that of `bayesmix.fit` with this seed."""
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self, "result_")
        # scikit-learn checks the order of columns only if their labels are text.
        numbered = isinstance(X, pd.DataFrame) and not hasattr(self, "feature_names_in_")
        if numbered and X.columns.is_unique and set(X.columns) == set(self._labels):
            X = X[self._labels]
        return validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False)

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit, and return each row's most probable component."""
        return self.fit(X).result_.predict()

    def predict(self, X: Any) -> Array:
        """Each row's most probable component."""
        return self.predict_proba(X).argmax(1)

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of each component."""
        rows = self._rows(X)
        return self.result_.predict_proba(rows)

    def score_samples(self, X: Any) -> Array:
        """Each row's log posterior predictive density."""
        rows = self._rows(X)
        return self.result_.score_samples(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`, which is what `GridSearchCV` maximises."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Rows from the posterior predictive distribution, and the component of each."""
        check_is_fitted(self, "result_")
        rows = self.result_.sample(n_samples, self._seed())
        return rows.to_numpy(copy=True), rows.index.to_numpy(copy=True)


def _moments(values: Array, responsibilities: Array) -> tuple[Array, Array]:
    """Each component's means [K, D] and covariances [K, D, D], from the rows that have each column or pair."""
    seen = (~np.isnan(values)).astype(float)
    means = responsibilities.T @ np.nan_to_num(values) / (responsibilities.T @ seen)
    covariances = []
    for mean, weight in zip(means, responsibilities.T, strict=True):
        residuals = np.nan_to_num(values - mean)
        covariances.append((residuals.T * weight) @ residuals / np.maximum((seen.T * weight) @ seen, 1e-300))
    return means, np.array(covariances)
