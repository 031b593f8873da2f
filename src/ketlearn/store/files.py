"""The model file: a zip archive of one JSON document and NumPy arrays."""

import functools
import io
import json
import os
import zipfile
from importlib.metadata import version
from typing import Any

import numpy as np

from ketlearn.errors import KetlearnError
from ketlearn.store.atomic import replacing
from ketlearn.store.codec import decode, encode

FORMAT, VERSION = "ketlearn model", 1
DOCUMENT = "model.json"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, kernel, circuit or pipeline to a file that holds data and no code.

    If the write fails, a file already at `path` is left as it was. Callbacks are not saved.
    """
    arrays: list[np.ndarray] = []
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": {name: version(name) for name in ("ketlearn", "scikit-learn", "numpy")},
        "model": encode(model, arrays),
    }
    # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
        for k, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"arrays/{k}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in the file is run."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, os.fstat(file.fileno()).st_size)
        except zipfile.BadZipFile as error:
            raise KetlearnError(
                f"{path} is not a ketlearn model file, or is truncated or damaged."
            ) from error
        except KetlearnError as error:
            raise KetlearnError(f"Cannot load {path}: {error}") from error
        except Exception as error:  # a damaged document can fail in any constructor
            raise KetlearnError(
                f"{path} is a damaged model file ({type(error).__name__}: {error})."
            ) from error


def _read(archive: zipfile.ZipFile, size: int) -> Any:
    document = json.loads(archive.read(DOCUMENT)) if _is_plain(archive, size) else None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise KetlearnError("it is not a ketlearn model file.")
    if document["version"] > VERSION:
        raise KetlearnError(
            f"its format version is {document['version']}, newer than the version {VERSION} "
            "that this ketlearn reads. Upgrade ketlearn."
        )

    @functools.cache
    def array(k: int) -> np.ndarray:
        return np.lib.format.read_array(io.BytesIO(archive.read(f"arrays/{k:d}.npy")), allow_pickle=False)

    return decode(document["model"], array)


def _is_plain(archive: zipfile.ZipFile, size: int) -> bool:
    """Members are stored uncompressed, so a small file cannot unpack to a huge one."""
    return DOCUMENT in archive.namelist() and sum(member.file_size for member in archive.infolist()) <= size
