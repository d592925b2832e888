"""A fit as one HTML page that needs nothing else: the verdict first, then the evidence, then the methods."""

import os
from pathlib import Path

from bayesmix.report.study import Study

__all__ = ["Study", "write"]


def write(path: str | os.PathLike[str], study: Study, title: str | None = None) -> None:
    # Matplotlib and xarray are slow to import, and a command that writes no report has no use for them.
    from bayesmix.report import markup, page
    from bayesmix.storage.atomic import replacing, require_replaceable

    path = Path(path).expanduser()
    require_replaceable(path, "a report", markup.is_page)  # first, so that a bad path is refused before the work
    html = page.render(study, "Mixture model report" if title is None else str(title))
    with replacing(path) as draft:
        draft.write_text(html, "utf-8", "replace", newline="")
