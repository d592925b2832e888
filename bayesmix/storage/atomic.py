"""Writing a file whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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
    finally:
        draft.unlink(missing_ok=True)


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
