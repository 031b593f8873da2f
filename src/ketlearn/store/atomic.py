"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ketlearn.errors import KetlearnError


@contextmanager
def draft_of(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A new file, with the same suffix, that takes the place of `path` only if the block succeeds."""
    if Path(path).is_char_device() or Path(path).is_fifo():
        yield Path(path)
        return
    check_writable(path)
    target = Path(path).resolve()
    draft = target.with_name(f".draft-{uuid.uuid4().hex}{Path(path).suffix}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """`draft_of`, open for writing."""
    with draft_of(path) as draft, draft.open("wb") as file:
        yield file


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written, before any work is spent on its contents."""
    target = Path(path).resolve()
    if target.is_dir():
        raise KetlearnError(f"Cannot write {path}: it is a folder.")
    if not target.parent.is_dir():
        raise KetlearnError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise KetlearnError(f"Cannot write {path}: permission denied.")
