"""What the commands say on standard error."""

import sys

from bayesmix.errors import Worded
from bayesmix.text import for_shell, render


def tell(message: str) -> None:
    """Write to standard error, without breaking a progress bar."""
    from tqdm import tqdm

    tqdm.write(message, file=sys.stderr)


def worded(said: BaseException | str) -> str:
    """An error, a warning or a text of the library's, with flags in place of Python."""
    return render(for_shell(said.text if isinstance(said, Worded) else str(said)))
