"""Writing a file so that a failure leaves the old one whole."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ketlearn.errors import KetlearnError

OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file, open for writing, that takes the place of `path` only if the block succeeds."""
    if Path(path).is_char_device() or Path(path).is_fifo():
        with open(path, "wb") as file:
            yield file
        return
    check_writable(path)
    target = Path(path).resolve()
    draft = target.with_name(f".draft-{uuid.uuid4().hex}{Path(path).suffix}")
    try:
        with draft.open("xb") as held:
            if target.exists():
                shutil.copymode(target, draft)
            with draft.open("wb") as file:  # a handle of its own, which the block may close
                yield file
            os.fsync(held.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno in OUT_OF_ROOM:
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written, before any work is spent on its contents."""
    target = Path(path).resolve()
    if target.is_dir():
        raise KetlearnError(f"Cannot write {path}: it is a folder.")
    if not target.parent.is_dir():
        raise KetlearnError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise KetlearnError(f"Cannot write {path}: permission denied.")
