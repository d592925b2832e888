"""MkDocs hooks: the README as the first page, the worked examples as downloads, and the families on the API page."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

from bayesmix import families

ROOT = Path(__file__).parent.parent
OTHERS = "Columns", "Family", "Parameter"


def on_files(files: Files, config: Any) -> Files:
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    changes = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "CHANGELOG.md", content=changes.replace("](docs/", "](")))
    for path in [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("models/*.py")]:
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), content=path.read_bytes()))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    entries = "\n\n".join(f"::: bayesmix.families.{name}" for name in families.__all__ if name not in OTHERS)
    # The downloads lie beside docs/ in the repository, and inside it on the site.
    markdown = re.sub(r"\.\./(notebooks|models)/", r"\1/", markdown)
    return markdown.replace("<!-- every built-in family -->", entries)
