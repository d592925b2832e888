"""What older files lack or mean otherwise, translated on opening. Nothing outside this package knows of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from bayesmix.data.formulas.formula import parse
from bayesmix.families.base import Family, FamilySpec
from bayesmix.models.mixture.choice import Choice
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.spaces import Spaces
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.specs import CLASSES
from bayesmix.runtime.numerics import Array, Params
from bayesmix.storage.old_findings import from_message
from bayesmix.storage.values import Json


class SeparateSpaces(Spaces):
    """In format 1 every family kept to its own space, and those fits must go on giving the same numbers."""

    def share(self, choices: list[Choice], y: Array, names: list[str]) -> list[Choice]:
        def separate(family: FamilySpec) -> FamilySpec:
            return family.replace(windows=((-6.29, 6.29),)) if isinstance(family, CLASSES["VonMises"]) else family

        return [choice._replace(family=separate(choice.family)) for choice in choices]

    def ruled_out(self, parts: Sequence[Part], fields: Params, n_components: int) -> None:
        return None

    def normalised(self, family: Family) -> Family:
        return family


def upgraded(document: Json) -> Json:
    document = _from_format_1(document) if document["format"] == 1 else document
    # Where a file doesn't say how its cells were read, bounds were compared exactly and every visit counted.
    data = {"labelled": True, "round_off": {}, "per_subject": []} | document["data"]
    findings = [one if "text" in one else from_message(one) for one in document["diagnostics"]["findings"]]
    return document | {"data": data, "diagnostics": document["diagnostics"] | {"findings": findings}}


def with_saved_defaults(given: Any, saved: Json) -> Any:
    """The model that is passed to `bm.load`, with a default that has changed read as it was for the `saved` model.

    A Regression with random effects and no family named once had a sigma for each class.
    """
    if not (untied := set(_untied_formulas(saved))):
        return given

    def as_saved(family: Any) -> Any:
        by_default = not getattr(family, "family_named", True) and family.formula in untied
        return replace(family, family=CLASSES["Gaussian"]()) if by_default else family

    return given._with_families(as_saved) if isinstance(given, Mixture) else as_saved(given)


def _untied_formulas(saved: Json) -> Iterator[str]:
    """Of the saved regressions that have random effects, and a sigma for each class."""
    match saved:
        case {"formula": str(formula), "family": {"class": "Gaussian", "arguments": {"covariance": "full"}}}:
            yield from [formula] if parse(formula).random else []
        case dict() | list():
            for item in saved.values() if isinstance(saved, dict) else saved:
                yield from _untied_formulas(item)


def _from_format_1(document: Json) -> Json:
    """Format 1 left the default weights unsaid, and listed the priors only for the record."""
    concentration = 1.0 if document["conditional"] else 4.0
    unsaid = {
        "chosen_weights": {"class": "Dirichlet", "arguments": {"concentration": concentration}},
        "column_labels": None,
        "format_1_densities": True,
    }
    return {"backend": "xla", "sampled_from": None} | document | {"data": document["data"] | unsaid, "priors": None}
