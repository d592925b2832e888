"""Writing a file whole or not at all."""

import errno
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesmix.errors import DataError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft beside `path`, which takes its place only once the block has finished."""
    path = path.resolve()  # a link is followed, not replaced
    _require_writable(path)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def require_replaceable(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Refuse a path that holds something other than an earlier file of the `kind` that is about to be written."""
    _require_writable(path.resolve())
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_of_kind(path))):
        raise DataError(f"{path} is not {kind}, so it was left as it is. Choose another path, or delete it first.")


def _require_writable(path: Path) -> None:
    """Renaming a draft would get round a file's own permissions, and an error in writing it would name the draft."""
    if path.is_dir() or not path.parent.is_dir():
        code = errno.EISDIR if path.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(path))
    for place, what in ((path.parent, "Its folder"), (path, "The file")):
        # The mode is read as well, because the superuser has access to everything.
        if place.exists() and not (os.access(place, os.W_OK) and place.stat().st_mode & 0o222):
            message = f"{what} is read-only. Make it writable, or choose another path"
            raise PermissionError(errno.EACCES, message, str(path))
