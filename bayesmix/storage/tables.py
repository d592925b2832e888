"""Tables, with their dtypes and index, as JSON and arrays."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.storage.values import Arrays, Json, from_json, to_json

_SPARSE_PARTS = "data", "indices", "indptr"


def write_table(table: Any, arrays: Arrays) -> Json:
    if sparse.issparse(table):
        return {"shape": list(table.shape), "csr": {part: arrays.add(getattr(table, part)) for part in _SPARSE_PARTS}}
    written: dict[str, Json] = {"index": write_index(table.index, arrays), "names": to_json(list(table.columns))}
    dtypes = set(table.dtypes)
    if len(dtypes) == 1 and _is_plain(dtypes.pop()):  # one matrix is far faster than thousands of columns
        return written | {"matrix": arrays.add(table.to_numpy())}
    return written | {"columns": [_write_cells(cells, arrays) for _, cells in table.items()]}


def read_table(saved: Json, arrays: Arrays) -> Any:
    if "csr" in saved:
        matrix = sparse.csr_array(tuple(arrays.read(saved["csr"][part]) for part in _SPARSE_PARTS), saved["shape"])
        matrix.check_format()
        return matrix
    index, names = read_index(saved["index"], arrays), from_json(saved["names"])
    if "matrix" in saved:
        return pd.DataFrame(arrays.read(saved["matrix"]), index, names)
    columns = {name: _read_cells(cells, arrays) for name, cells in zip(names, saved["columns"], strict=True)}
    if any(len(cells) != len(index) for cells in columns.values()):
        raise ValueError("columns and an index of different lengths")
    return pd.DataFrame(columns, pd.RangeIndex(len(index))).set_axis(index)


def write_index(index: pd.Index, arrays: Arrays) -> Json:
    names = {"names": to_json(list(index.names))}
    if isinstance(index, pd.RangeIndex):
        return names | {"range": [index.start, index.stop, index.step]}
    levels = (pd.Series(index.get_level_values(level)) for level in range(index.nlevels))
    return names | {"levels": [_write_cells(level, arrays) for level in levels]}


def read_index(saved: Json, arrays: Arrays) -> pd.Index:
    names = from_json(saved["names"])
    if "range" in saved:
        return pd.RangeIndex(*saved["range"], name=names[0])
    levels = [_read_cells(level, arrays) for level in saved["levels"]]
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels, names=names)
    return pd.Index(levels[0], levels[0].dtype, name=names[0])


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype != np.float16


def _write_cells(cells: pd.Series, arrays: Arrays) -> Json:
    dtype = cells.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _write_cells(cells.sparse.to_dense(), arrays)
    if _is_plain(dtype):
        return {"dtype": dtype.name, "values": arrays.add(cells.to_numpy())}
    if isinstance(dtype, np.dtype) and dtype.kind in "Mm":
        return {"dtype": dtype.name, "values": arrays.add(cells.to_numpy().view(np.int64))}
    if isinstance(dtype, pd.CategoricalDtype):
        categories, codes = write_index(dtype.categories, arrays), arrays.add(cells.cat.codes)
        return {"dtype": "category", "categories": categories, "ordered": bool(dtype.ordered), "codes": codes}
    codes, distinct = pd.factorize(cells)
    return {"dtype": str(dtype), "distinct": to_json(distinct.tolist()), "codes": arrays.add(codes)}


def _read_cells(saved: Json, arrays: Arrays) -> pd.Series:
    if _cell_bytes(saved["dtype"]) > 16:
        raise ValueError(f"a column of dtype {saved['dtype']!r}")
    if "values" in saved:
        return pd.Series(arrays.read(saved["values"]).astype(saved["dtype"]))
    codes = arrays.read(saved["codes"])
    if saved["dtype"] == "category":
        return pd.Series(pd.Categorical.from_codes(codes, read_index(saved["categories"], arrays), saved["ordered"]))
    distinct = pd.Series([*from_json(saved["distinct"]), np.nan], dtype=object)  # the code of a gap is -1
    cells = distinct.take(codes).reset_index(drop=True)
    if saved["dtype"] == "str":  # before pandas 3, this dtype would turn a gap into "nan"
        return cells.infer_objects()
    try:
        return cells.astype(saved["dtype"])
    except (TypeError, ValueError, NotImplementedError):  # a dtype that pandas can't make from its name
        return cells


def _cell_bytes(dtype: str) -> int:
    try:
        return np.dtype(dtype).itemsize
    except (TypeError, ValueError, SyntaxError):  # one of pandas' own
        return 0
