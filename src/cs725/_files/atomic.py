"""Replacing a file all at once."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A new file that takes the place and the permissions of `path` only if the block succeeds."""
    target = os.path.realpath(path)  # a link stays a link
    mode = os.stat(target).st_mode if os.path.exists(target) else None
    if path.endswith(("/", os.sep)) or not (mode is None or stat.S_ISREG(mode)):
        raise OSError(f"Cannot save to {path!r}, which is a folder, a device or a pipe.")
    draft = os.path.join(os.path.dirname(target), f".cs725-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                os.chmod(draft, stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.remove(draft)
        if isinstance(error, OSError) and error.filename == draft:
            raise type(error)(error.errno, error.strerror, path) from None
        raise
