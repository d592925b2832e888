"""Documents of older formats, translated into the newest."""

from bayesmix.storage.values import Json


def upgraded(document: Json) -> Json:
    return _from_format_1(document) if document["format"] == 1 else document


def _from_format_1(document: Json) -> Json:
    """Format 1 left the default weights unsaid, and listed the priors only for the record."""
    concentration = 1.0 if document["conditional"] else 4.0
    unsaid = {
        "chosen_weights": {"class": "Dirichlet", "arguments": {"concentration": concentration}},
        "column_labels": None,
        "format_1_densities": True,
    }
    return {"backend": "xla", "sampled_from": None} | document | {"data": document["data"] | unsaid, "priors": None}
