"""The training data, from which a model is bound again exactly as it was."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.data.column import Column, as_numbers
from bayesmix.data.groups import Subjects
from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.data.schema import Recording
from bayesmix.errors import ModelError
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.spec import Mixture
from bayesmix.models.numpyro.user import Program
from bayesmix.record.record import Record
from bayesmix.runtime import require_memory
from bayesmix.storage.formats import SeparateSpaces
from bayesmix.storage.specs import read_spec, write_spec
from bayesmix.storage.tables import read_index, read_table, write_index, write_table
from bayesmix.storage.values import Arrays, Json, from_json, to_json
from bayesmix.text import render


def write_training(record: Record, arrays: Arrays) -> Json:
    rows, binding = record.rows, record.binding
    if isinstance(record.model, Mixture):
        saved = _write_table(record.model, cast(MixtureBinding, binding), arrays)
    else:
        saved = _write_arguments(record, arrays)
    return saved | {
        "weights": arrays.add(rows.weight) if (rows.weight != 1).any() else None,
        "labels": arrays.add(rows.label) if (rows.label != UNLABELLED).any() else None,
        "components": to_json(binding.classes),
        "labelled": binding.labelled,
    }


def read_training(model: Mixture | Program, saved: Json, arrays: Arrays) -> tuple[Any, Rows]:
    if isinstance(model, Mixture) != ("table" in saved):
        raise ModelError(f"This fit is not of {model!r}. Pass the model that was fitted.")
    weights, labels = (saved[name] and arrays.read(saved[name]) for name in ("weights", "labels"))
    bind: Any = _bind_table if isinstance(model, Mixture) else _bind_arguments
    binding, rows = bind(model, saved, arrays, weights, labels)
    return replace(binding, classes=from_json(saved["components"]), labelled=bool(saved["labelled"])), rows


def _write_table(model: Mixture, binding: MixtureBinding, arrays: Arrays) -> Json:
    """Columns that the model doesn't use may be private, so only their names are kept."""
    table = binding.table if sparse.issparse(binding.table) else binding.table[binding.schema.used]
    return {
        "table": write_table(table, arrays),
        "inputs": list(binding.schema.inputs),
        "groups": binding.schema.subject_column,
        "schema": _schema(binding),
        # The automatic choices are written out, because a later release may choose otherwise.
        "chosen_family": write_spec(binding.family) if model.family is None else None,
        "chosen_weights": write_spec(binding.weights.written) if model.weights is None else None,
        "column_labels": to_json(binding.schema.labels),
        "format_1_densities": isinstance(binding.target.spaces, SeparateSpaces),
        "remarks": list(map(render, binding.remarks)),
        "remark_texts": binding.remarks,
        "round_off": {name: float(width) for name, width in binding.schema.recording.round_off.items()},
        "per_subject": list(binding.schema.recording.per_subject),
    }


def _schema(binding: MixtureBinding) -> Json:
    def levels(columns: tuple[Column, ...]) -> Json:
        return [{"name": column.name, "levels": to_json(column.levels and list(column.levels))} for column in columns]

    return {"modelled": levels(binding.schema.columns), "covariates": levels(binding.schema.covariates)}


def _bind_table(model: Mixture, saved: Json, arrays: Arrays, weights: Any, labels: Any) -> tuple[Any, Rows]:
    if model.family is None:
        model = replace(model, family=read_spec(saved["chosen_family"]))
    if model.weights is None and saved["chosen_weights"] is not None:
        model = replace(model, weights=read_spec(saved["chosen_weights"]))
    table = read_table(saved["table"], arrays)
    if sparse.issparse(table) and table.shape[1] != len(saved["inputs"]):
        raise ValueError(f"a matrix of {table.shape[1]:,} columns with {len(saved['inputs']):,} names")
    if not sparse.issparse(table):
        require_memory(len(table) * len(saved["inputs"]), "The saved table", "Open it with more memory.", share=1)
    # Blanks hold the places of unused columns, since a model may pick columns by position.
    whole = table if sparse.issparse(table) else table.reindex(columns=saved["inputs"])
    for column in saved["schema"]["covariates"]:
        if column["levels"] is None:  # text that is digits was once read as numbers
            whole[column["name"]] = as_numbers(whole[column["name"]])
    if saved["groups"] is not None and not (model.weights and model.weights.linked):
        subjects = Subjects.of(table[saved["groups"]]).index
        weights, labels = (None if own is None else pd.Series(own, subjects) for own in (weights, labels))
    recording = Recording({name: float(own) for name, own in saved["round_off"].items()}, tuple(saved["per_subject"]))
    spaces = SeparateSpaces() if saved["format_1_densities"] else None
    binding, rows = model._bind(whole, weights, labels, saved["groups"], spaces, recording)
    if _schema(binding) != saved["schema"]:
        raise ModelError(f"{model!r} reads the columns otherwise than the saved fit. Pass the model that was fitted.")
    schema = replace(binding.schema, labels=from_json(saved["column_labels"]))
    return replace(binding, schema=schema, table=table, remarks=saved.get("remark_texts", saved["remarks"])), rows


def _write_arguments(record: Record, arrays: Arrays) -> Json:
    binding: Any = record.binding
    given = binding.arguments.items()
    return {
        "arrays": {name: arrays.add(values) for name, values in given if np.ndim(values)},
        "scalars": {name: to_json(value) for name, value in given if not np.ndim(value)},
        "index": write_index(record.rows.index, arrays),
        "column_labels": to_json(binding.labels),
    }


def _bind_arguments(model: Program, saved: Json, arrays: Arrays, weights: Any, labels: Any) -> tuple[Any, Rows]:
    data = {name: np.array(arrays.read(reference)) for name, reference in saved["arrays"].items()}
    data |= {name: from_json(value) for name, value in saved["scalars"].items()}
    names = None if labels is None else np.array([*from_json(saved["components"]), None], object)[labels]
    binding, rows = model._bind(data, weights, names)
    index = read_index(saved["index"], arrays)
    if len(index) != len(rows):
        raise ValueError("arrays and an index of different lengths")
    binding = replace(binding, labels=from_json(saved["column_labels"]) or {})
    return binding, replace(rows, index=index, label=rows.label if labels is None else labels)
