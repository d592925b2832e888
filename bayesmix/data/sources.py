"""Tables that are read a batch at a time: Parquet files and folders, and memory-mapped arrays."""

import hashlib
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.table import as_table, default_names
from bayesmix.errors import DataError
from bayesmix.runtime import require_memory
from bayesmix.text import listing

_CELLS_IN_BATCH = 200_000  # larger ones are a little faster, but leave hundreds of MB with the allocator
_ROW_STEP = 1536  # a batch is a whole number of blocks


class Source(ABC):
    """Batches are DataFrames, indexed by position in the whole unless the source names its rows."""

    n_rows: int
    names: list[str]
    named = True  # new data is matched to a fit's columns by name
    holds_cells = False  # a pickle of it has the table itself, and not just its path

    @abstractmethod
    def batches(self) -> Iterator[pd.DataFrame]: ...

    @property
    def batch_rows(self) -> int:
        return max(1, _CELLS_IN_BATCH // len(self.names) // _ROW_STEP) * _ROW_STEP

    def require_room(self, n_rows: int, remedy: str) -> None:
        require_memory(n_rows * len(self.names), f"Holding {n_rows:,} rows", remedy)

    def load(self, remedy: str) -> pd.DataFrame:
        self.require_room(self.n_rows, remedy)
        return join(list(self.batches()))


def as_source(data: Any) -> Source | None:
    """None for data that is in memory."""
    if isinstance(data, str | os.PathLike):
        return Parquet(Path(data).expanduser())
    if isinstance(data, np.memmap) and data.ndim in (1, 2) and data.size and not data.dtype.names:
        return Mapped(data)
    return data if isinstance(data, Source) else None


def join(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """`pd.concat` forgets that a column is categorical when its pieces have different categories."""
    whole = pd.concat(tables)
    for name in tables[0].select_dtypes("category").columns.difference(whole.select_dtypes("category").columns):
        levels = dict.fromkeys(level for table in tables for level in table[name].astype("category").cat.categories)
        whole[name] = pd.Categorical(whole[name], list(levels), tables[0][name].cat.ordered)
    return whole


def _changed(name: object) -> DataError:
    return DataError(
        f"{name} has changed since it was first read, so it no longer holds the rows that were fitted. Restore it, "
        "or fit again. To apply a fit to the new rows, pass them as data."
    )


class Mapped(Source):
    """A write through a map leaves no sure trace on its file, so each batch is held to its first checksum."""

    named, holds_cells = False, True

    def __init__(self, array: np.memmap) -> None:
        self.array = array.reshape(len(array), -1)
        self.n_rows, self.names = len(array), default_names(self.array.shape[1])
        self._name, self._n_bytes = array.filename or "The memory-mapped array", self._file_size()
        self._checksums: dict[int, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has a copy of the cells, and needs no file."""
        return vars(self) | {"_n_bytes": 0}

    def _file_size(self) -> int:
        """Of the file that is mapped, which may since have lost its name."""
        mapping = getattr(self.array, "_mmap", None)
        return 0 if mapping is None else mapping.size()

    def batches(self) -> Iterator[pd.DataFrame]:
        for start in range(0, self.n_rows, self.batch_rows):
            if self._file_size() < self._n_bytes:  # reading past its end would kill the process
                raise _changed(self._name)
            cells = np.array(self.array[start : start + self.batch_rows])
            checksum = zlib.crc32(cells.tobytes("A"))
            if self._checksums.setdefault(start, checksum) != checksum:
                raise _changed(self._name)
            yield pd.DataFrame(cells, pd.RangeIndex(start, start + len(cells)), self.names, copy=False)


class Held(Source):
    """A table in memory, such as one process's share."""

    holds_cells = True

    def __init__(self, data: Any) -> None:
        self.table = as_table(data)
        if not isinstance(self.table, pd.DataFrame):
            raise DataError("A sparse matrix can't be shared among processes. Use one process with several devices.")
        self.n_rows, self.names = len(self.table), list(self.table.columns)

    def batches(self) -> Iterator[pd.DataFrame]:
        return (self.table.iloc[start : start + self.batch_rows] for start in range(0, self.n_rows, self.batch_rows))


class Parquet(Source):
    """A file, or every file under a folder in order of name. Folders within it named `key=value` add a category.

    The table is the one that `pd.read_parquet` gives.
    """

    def __init__(self, path: Path) -> None:
        import pyarrow as pa

        if not path.exists():
            raise DataError(f"There is no file or folder {str(path)!r}. Pass a table, or the path of Parquet data.")
        self.path = path.absolute()
        try:
            dataset = _open_dataset(self.path)
            self.files = sorted(dataset.get_fragments(), key=lambda file: file.path)
            self.n_rows = sum(file.metadata.num_rows for file in self.files)
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"{path} can't be read as Parquet ({error}). Read other formats with bm.read, and pass the table."
            ) from error
        if not self.n_rows:
            raise DataError(f"{path} holds no rows of Parquet. Check the filter or the program that wrote it.")
        self.names = [str(name) for name in dataset.schema.empty_table().to_pandas().columns]
        self._levels = _partition_levels(dataset)
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._digests: dict[str, bytes] = {}

    def batches(self) -> Iterator[pd.DataFrame]:
        """Equal in size, however the files are cut, so that one compiled pass serves them all."""
        held: list[pd.DataFrame] = []
        n_held = start = 0
        for piece in self._pieces():
            if isinstance(piece.index, pd.RangeIndex) and piece.index.name is None:
                piece.index = pd.RangeIndex(start + n_held, start + n_held + len(piece))
            held.append(piece)
            n_held += len(piece)
            while n_held and n_held >= min(self.batch_rows, self.n_rows - start):
                table = join(held) if len(held) > 1 else held[0]
                batch, rest = table.iloc[: self.batch_rows], table.iloc[self.batch_rows :]
                yield batch
                held, n_held, start = [rest] if len(rest) else [], len(rest), start + len(batch)
        if start != self.n_rows:
            raise _changed(self.path)

    def _require_unchanged(self, file: str) -> None:
        """Hold a file to the bytes that it first had. They are hashed again only if it has been touched."""
        status = os.stat(file)
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if self._stamps.get(file) != stamp:
            with open(file, "rb") as opened:
                digest = hashlib.file_digest(opened, "sha256").digest()
            if self._digests.setdefault(file, digest) != digest:
                raise _changed(file)
            self._stamps[file] = stamp

    def _pieces(self) -> Iterator[pd.DataFrame]:
        import pyarrow as pa
        import pyarrow.dataset
        import pyarrow.parquet

        for file in self.files:
            keys = pyarrow.dataset.get_partition_keys(file.partition_expression)
            try:
                self._require_unchanged(file.path)
                # A dataset's own scanner reads far ahead, and holds whole row groups.
                with pyarrow.parquet.ParquetFile(file.path, buffer_size=2**20, pre_buffer=False) as reader:
                    index = _named_range(reader.schema_arrow.pandas_metadata or {})
                    for batch in reader.iter_batches(self.batch_rows):
                        piece = self._with_keys(batch, keys).to_pandas().rename(columns=str)
                        if len(index) >= len(piece):
                            piece.index, index = index[: len(piece)], index[len(piece) :]
                        if absent := [name for name in self.names if name not in piece]:
                            raise DataError(f"{file.path} lacks column {listing(absent)}. Add it, or move the file.")
                        yield piece[self.names]
                self._require_unchanged(file.path)
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{file.path} can't be read to its end ({error}). Write it again.") from error

    def _with_keys(self, batch: Any, keys: dict[str, Any]) -> Any:
        """The batch with a column for each of its folders' keys, which has the levels of all folders."""
        import pyarrow as pa

        for name, levels in self._levels.items():
            code = None if keys.get(name) is None else levels.index(keys[name]).as_py()
            codes = pa.repeat(pa.scalar(code, pa.int32()), len(batch))
            if name not in batch.schema.names:
                batch = batch.append_column(name, pa.DictionaryArray.from_arrays(codes, levels))
        return batch


def _open_dataset(path: Path) -> Any:
    import pyarrow as pa
    from pyarrow import dataset

    if not path.is_dir():  # the folders above a file say nothing about its rows
        return dataset.dataset(path, format="parquet")
    try:
        return dataset.dataset(
            path, format="parquet", partitioning=dataset.HivePartitioning.discover(infer_dictionary=True)
        )
    except pa.ArrowTypeError:  # Polars writes the keys into the files as well, where they have another type
        files = dataset.dataset(path, format="parquet")
        folders = {folder for file in files.files for folder in Path(file).relative_to(path).parent.parts}
        if not {folder.partition("=")[0] for folder in folders if "=" in folder} <= set(files.schema.names):
            raise
        return files


def _partition_levels(dataset: Any) -> dict[str, Any]:
    """The values that each key takes in the folders' names."""
    from pyarrow.dataset import HivePartitioning

    if not isinstance(keys := dataset.partitioning, HivePartitioning):
        return {}
    return {name: own for name, own in zip(keys.schema.names, keys.dictionaries, strict=True) if own is not None}


def _named_range(metadata: dict[str, Any]) -> pd.RangeIndex:
    """pandas stores consecutive row names as their ends alone, which Arrow restores only for a whole file."""
    named = [one for one in metadata.get("index_columns", []) if isinstance(one, dict) and one["name"]]
    return pd.RangeIndex(**{key: named[0][key] for key in ("start", "stop", "step", "name")} if named else {"stop": 0})
