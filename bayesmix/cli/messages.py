"""What the commands say on standard error."""

import sys
import warnings


class Notice(UserWarning):
    """A choice that was made for the user. It is no cause for doubt."""


def notice(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)


def tell(message: str) -> None:
    """Write to standard error, without breaking a progress bar."""
    from tqdm import tqdm

    tqdm.write(message, file=sys.stderr)
