"""Text files, plain or gzipped, given by path or already open."""

import gzip
import os
import zlib
from pathlib import Path
from typing import IO, Any, TypeAlias

File: TypeAlias = str | os.PathLike[str] | IO[Any]

_GZIP_MAGIC = b"\x1f\x8b"


def file_name(file: File) -> str:
    return str(file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", "The file"))


def read_lines(file: File, encoding: str) -> list[str]:
    """The lines, without their ends or a byte-order mark."""
    content = file.read() if hasattr(file, "read") else Path(file).read_bytes()
    if isinstance(content, bytes):
        try:
            content = gzip.decompress(content) if content.startswith(_GZIP_MAGIC) else content
            content = content.decode(encoding)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{file_name(file)} is a damaged gzip file: {error}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"{file_name(file)}, line {line}: the text is not {encoding}. "
                "Name its encoding, such as encoding='latin-1' or encoding='utf-16'."
            ) from None
    if "\0" in content:
        raise ValueError(
            f"{file_name(file)} is not {encoding} text, since it has NUL characters. "
            "Name its encoding, such as encoding='utf-16-le'."
        )
    # str.splitlines would also break at characters that can be tokens, such as U+0085.
    lines = content.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [line.removeprefix("\ufeff") for line in lines]


def write_text(file: File, text: str, encoding: str) -> None:
    """Write to an open text file, or to a path, which is gzipped if it ends in ``.gz``."""
    if hasattr(file, "write"):
        file.write(text)
        return
    path, content = Path(file), text.encode(encoding)
    path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)
