"""Saves finished steps to disk, so that a killed run can resume.

A run is a function of its seed. To resume, it starts again from the top, and each step that the journal
holds is read and not computed, so no engine needs to know how to save itself.
"""

import contextvars
import errno
import hashlib
import io
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import jax
import numpy as np

from bayesmix.errors import ModelError
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Tree

_APPLICATION_ID = int.from_bytes(b"bmix")
_DISK_ERRORS = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_IOERR: errno.EIO}
_SMALLEST_DATABASE = 512  # bytes. SQLite takes a file of one byte for an empty database, and would write over it


class Journal:
    """The results of finished steps, in an SQLite database that threads share."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._lock = database, threading.Lock()

    def step(self, name: Tree, work: Callable[[], Tree], like: Tree) -> Tree:
        """`work()`, or what it gave before. The arrays in `name` identify it, and `like` has its structure."""
        key = hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(name))).digest()
        with self._lock:
            found = self._database.execute("SELECT result FROM steps WHERE name = ?", (key,)).fetchone()
        if found:
            return jax.tree.unflatten(jax.tree.structure(like), np.load(io.BytesIO(found[0])).values())
        result, packed = work(), io.BytesIO()
        np.savez(packed, *jax.tree.leaves(result))
        with self._lock, self._database:
            self._database.execute("INSERT OR IGNORE INTO steps VALUES (?, ?)", (key, packed.getvalue()))
        return result


_journal: contextvars.ContextVar[Journal | None] = contextvars.ContextVar("journal", default=None)


def step(name: Tree, work: Callable[[], Tree], like: Tree) -> Tree:
    """`Journal.step` while a run is being recorded, and otherwise just `work()`."""
    journal = _journal.get()
    return work() if journal is None else journal.step(name, work, like)


@contextmanager
def recording(path: str | os.PathLike[str], run: str, placement: Placement) -> Iterator[None]:
    """Keep every `step` in the file at `path`. `run` describes everything that the results depend on.

    The first process keeps the file. The others work from a copy, since all must skip the same steps.
    """
    file, first = Path(path).expanduser(), placement.process == 0
    with closing(placement.agree(lambda: _open(file, run) if first else _connect(":memory:"))) as database:
        if placement.n_processes > 1:
            copy = placement.gather_bytes(database.serialize() if first else b"")[0]
            if not first:
                database.deserialize(copy)
        token = _journal.set(Journal(database))
        try:
            yield
        except sqlite3.Error as error:
            _raise_if_of_disk(error, file)
            raise
        finally:
            _journal.reset(token)


def _raise_if_of_disk(error: sqlite3.Error, file: Path) -> None:
    if code := _DISK_ERRORS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):  # the low byte is the kind of error
        message = f"The checkpoint can't be written ({error}). Make room on its disk, and make the same call again"
        raise OSError(code, message, str(file)) from error


def _connect(file: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(file, check_same_thread=False)


def _open(file: Path, run: str) -> sqlite3.Connection:
    digest = hashlib.sha256(run.encode()).hexdigest()
    if file.is_file() and 0 < file.stat().st_size < _SMALLEST_DATABASE:
        raise ModelError(f"{file} can't be a checkpoint. It was left as it is; delete it, or name another file.")
    try:
        database = _connect(file)
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.executescript(
                f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; CREATE TABLE run AS SELECT '{digest}' AS digest;"
                "CREATE TABLE steps (name BLOB PRIMARY KEY, result BLOB); COMMIT;"
            )
        ours = database.execute("PRAGMA application_id").fetchone() == (_APPLICATION_ID,)
        same_run = ours and database.execute("SELECT digest FROM run").fetchone() == (digest,)
    except sqlite3.Error as error:
        _raise_if_of_disk(error, file)
        raise ModelError(f"{file} can't be a checkpoint ({error}). Name a new file in a folder that exists.") from error
    if not same_run:
        database.close()
        what = "the checkpoint of other data, options or library versions" if ours else "not a checkpoint"
        raise ModelError(f"{file} is {what}. It was left as it is; delete it, or name another file.")
    return database
