"""The methods of a fit for models with covariates."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayesmix.errors import require_between
from bayesmix.result import regressions
from bayesmix.result.base import HasRecord


class Covariates(HasRecord):
    """Rows are `data`, or the training rows, or a grid `along` one covariate that then becomes the index.

    On a grid the other covariates are at their median or commonest level, or as the dict `at` gives them.
    """

    def predict_response(
        self,
        data: Any = None,
        *,
        along: str | None = None,
        at: Mapping[str, Any] | None = None,
        by_component: bool = False,
        prob: float = 0.89,
        response: str | None = None,
    ) -> pd.DataFrame:
        """Predict a regression's response.

        Components are weighted by their probability given a row's other columns; its own response is not
        used and may be absent. With groups, all that `data` holds of the subject is used, so rows with a
        blank response are forecasts for that subject. Without the groups column, each row is a new subject.

        With random effects, a forecast follows the subject's own line, and a training subject of whom `data` holds
        no measurement brings its own. A censored response is predicted as it would be recorded, within its bounds.

        Parameters
        ----------
        data : table, optional
            New rows, with the training columns. By default the training rows.
        along : str, optional
            A covariate, to take a grid over its range in place of `data`. The grid becomes the index.
        at : dict, optional
            Values of the other covariates on the grid. By default each is at its median or commonest level.
        by_component : bool, default False
            Give a table for each component that has a regression, as `table[component]`. It describes a new
            subject of that class.
        prob : float, default 0.89
            The mass of the central credible intervals.
        response : str, optional
            Which one, if `Columns` has several regressions.

        Returns
        -------
        DataFrame
            The `mean`, from `mean_lower` to `mean_upper`, and a new value's `lower` and `upper`. For a subject with
            random effects, the band is for its own line.

        Examples
        --------
        >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
        >>> fit = bm.fit(bm.Mixture(1, bm.Regression("body_mass_g ~ flipper_length_mm")), birds, progress=False)
        >>> fit.predict_response(pd.DataFrame({"flipper_length_mm": [201]}))["mean"].round(-2).tolist()
        [4200.0]
        """
        require_between("prob", prob, 0, 1)
        return regressions.predict_response(self.record, data, along, at, by_component, prob, response)

    def random_effects(self, data: Any = None, *, prob: float = 0.89, response: str | None = None) -> pd.DataFrame:
        """How far each subject's own coefficients lie from those of its class.

        They are averaged over the subject's possible classes, and over the posterior. After EM they are conditional
        on the estimates.

        Parameters
        ----------
        data : table, optional
            The measurements of any subjects, old or new. By default the training rows.
        prob : float, default 0.89
            The mass of the central credible intervals.
        response : str, optional
            Which one, if `Columns` has several regressions.

        Returns
        -------
        DataFrame
            A row for each subject. `table[term]` has the `mean`, `sd`, `lower` and `upper`.

        Examples
        --------
        >>> visits = pd.DataFrame({"id": np.repeat(["a", "b", "c"], 20), "t": np.tile(range(20), 3)})
        >>> visits["y"] = np.random.default_rng(0).normal(np.repeat([-5, 0, 5], 20) + visits["t"], 0.5)
        >>> fit = bm.fit(bm.Mixture(1, bm.Regression("y ~ t + (1 | id)")), visits, "em", progress=False)
        >>> fit.random_effects()["Intercept"]["mean"].round().astype(int).to_dict()
        {'a': -5, 'b': 0, 'c': 5}
        """
        require_between("prob", prob, 0, 1)
        return regressions.random_effects(self.record, data, prob, response)

    def class_probabilities(
        self, data: Any = None, *, along: str | None = None, at: Mapping[str, Any] | None = None, prob: float = 0.89
    ) -> pd.DataFrame:
        """P(z = k | covariates) under `Gated`, before any response is seen.

        Parameters
        ----------
        data : table, optional
            New rows, with the training columns. By default the training rows.
        along : str, optional
            A covariate, to take a grid over its range in place of `data`. The grid becomes the index.
        at : dict, optional
            Values of the other covariates on the grid. By default each is at its median or commonest level.
        prob : float, default 0.89
            The mass of the central credible intervals.

        Returns
        -------
        DataFrame
            `table[k]` has the `mean`, `lower` and `upper` for component k.

        Examples
        --------
        >>> birds = bm.datasets.penguins()[["flipper_length_mm", "body_mass_g"]].dropna()
        >>> fit = bm.fit(bm.Mixture(2, weights=bm.Gated("~ body_mass_g")), birds, "em", progress=False)
        >>> fit.class_probabilities(pd.DataFrame({"body_mass_g": [3000, 6000]}))[0]["mean"].round().tolist()
        [1.0, 0.0]
        """
        require_between("prob", prob, 0, 1)
        return regressions.class_probabilities(self.record, data, along, at, prob)
