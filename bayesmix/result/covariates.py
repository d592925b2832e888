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
        """A regression's `mean`, from `mean_lower` to `mean_upper`, and a new value's `lower` and `upper`.

        Components are weighted by their probability given a row's other columns; its own response is not
        used and may be absent. With groups, all that `data` holds of the subject is used, so rows with a
        blank response are forecasts for that subject. Without the groups column, each row is a new subject.

        by_component: one such table for each component that has a regression, as `table[component]`.
        response: which one, if `Columns` has several regressions.
        """
        require_between("prob", prob, 0, 1)
        return regressions.predict_response(self.record, data, along, at, by_component, prob, response)

    def class_probabilities(
        self, data: Any = None, *, along: str | None = None, at: Mapping[str, Any] | None = None, prob: float = 0.89
    ) -> pd.DataFrame:
        """P(z = k | covariates) under `Gated`, before any response is seen: `table[k]` has mean, lower and upper."""
        require_between("prob", prob, 0, 1)
        return regressions.class_probabilities(self.record, data, along, at, prob)

    def contrasts(self, reference: Any = None, *, prob: float = 0.89) -> pd.DataFrame:
        """The gate as log odds of each other class against `reference`, by default the first.

        Columns are mean, sd, lower, upper and p_positive; after EM, the mean alone.
        """
        require_between("prob", prob, 0, 1)
        return regressions.contrasts(self.record, reference, prob)
