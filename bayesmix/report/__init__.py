"""A fit as one HTML page that needs nothing else: the verdict first, then the evidence, then the methods."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.report.study import Selection, Study
from bayesmix.result.distal import Distal
from bayesmix.result.fit import BaseFit

__all__ = ["write"]


def write(
    path: str | os.PathLike[str],
    fit: BaseFit,
    *,
    selection: Selection | None = None,
    title: str | None = None,
    command: str | None = None,
    enumeration: pd.DataFrame | None = None,
    outcomes: Mapping[str, Distal] | None = None,
    predictors: pd.DataFrame | None = None,
    table: Any = None,
    prob: float = 0.89,
) -> None:
    """Write the page of `Fit.report`, which describes the other arguments.

    `selection` is where the fit was chosen, and `enumeration` its table if that has been made. `command` is shown in
    place of the Python that repeats the fit.
    """
    # Matplotlib and xarray are slow to import, and a command that writes no report has no use for them.
    from bayesmix.report import page
    from bayesmix.storage.atomic import replacing

    study = Study(
        record=fit.record,
        selection=selection,
        command=command,
        given_enumeration=enumeration,
        outcomes={} if outcomes is None else outcomes,
        predictors=predictors,
        table=table,
        prob=prob,
    )
    with replacing(Path(path).expanduser()) as draft:  # first, so that a bad path is refused before the work
        html = page.render(study, "Mixture model report" if title is None else str(title))
        draft.write_text(html, "utf-8", "replace", newline="")
