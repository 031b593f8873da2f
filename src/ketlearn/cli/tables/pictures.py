"""A folder of pictures as a table: a row for each file, a column for each pixel, and its subfolder's name."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageOps

from ketlearn.errors import KetlearnError, LimitError
from ketlearn.runtime.memory import require
from ketlearn.study.text import PIXEL, counted, listed

FILE, CLASS = "file", "class"
# Not all of Pillow's formats: some start other programs.
FORMATS = {
    "PNG": [".png"],
    "JPEG": [".jpg", ".jpeg", ".jfif"],
    "BMP": [".bmp"],
    "GIF": [".gif"],
    "TIFF": [".tif", ".tiff"],
    "WEBP": [".webp"],
    "PPM": [".pbm", ".pgm", ".ppm"],
}
SUFFIXES = [suffix for suffixes in FORMATS.values() for suffix in suffixes]
GREY, COLOUR = ("grey",), ("red", "green", "blue")
USUAL_SIDE = {GREY: 32, COLOUR: 16}  # about a thousand features
MOST_PIXELS = 80_000_000  # in one file
BYTES_PER_VALUE = 64  # as it goes through a fit, in several copies
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


class Pictures:
    """All are brought to one size: that of a model's `expected` columns, or else `side`, or a usual one."""

    def __init__(self, folder: Path, side: int | None, expected: Collection[str]) -> None:
        self.folder = folder
        self.files, strays = _files(folder)
        self.labels = [file.parts[0] if len(file.parts) > 1 else "" for file in self.files]
        if pixels := [found for name in expected if (found := PIXEL.fullmatch(name))]:
            self.bands = GREY if pixels[0][1] in GREY else COLOUR
            height, width = (max(int(found[k]) for found in pixels) + 1 for k in (2, 3))
            self.size, how = (width, height), "brought to the model's"
        elif len(expected) > 1:
            raise KetlearnError(
                f"{folder} is a folder, but the model learns from a table, not from pictures."
            )
        else:
            how = self._choose_size(side)
        width, height = self.size
        require(BYTES_PER_VALUE * len(self.bands) * width * height, "One picture")
        self.pixels = [f"{band} {y}:{x}" for y in range(height) for x in range(width) for band in self.bands]
        kind = "grey" if self.bands == GREY else "colour"
        self.notes = [f"{kind} pictures, {how} {width} x {height} pixels"]
        if strays:
            self.notes.append(f"{counted(len(strays), 'other file')} skipped: {listed(strays)}")

    def _choose_size(self, side: int | None) -> str:
        if {label.lower() for label in self.labels} - {""} <= SPLITS and len(self.files[-1].parts) > 2:
            raise KetlearnError(
                f"The subfolders of {self.folder} are parts of a split, not classes. "
                "Give the training folder as DATA, and the other as --test."
            )
        sizes, self.bands = [], GREY
        for file in self.files:
            with _opened(self.folder / file) as picture:
                turned = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                # Pillow gives a TIFF's size as it is shown, and any other's as it is stored.
                sizes.append(picture.size[::-1] if turned and picture.format != "TIFF" else picture.size)
                if self.bands == GREY and _has_colour(picture):
                    self.bands = COLOUR
        usual = USUAL_SIDE[self.bands]
        if side is None and len(set(sizes)) == 1 and np.prod(sizes[0]) <= usual**2:
            self.size = sizes[0]
        else:
            self.size = (side or min(usual, round(np.median(sizes))),) * 2
        n_values = len(self.files) * len(self.bands) * self.size[0] * self.size[1]
        require(BYTES_PER_VALUE * n_values, f"The {len(self.files):,} pictures (a smaller --side needs less)")
        return "of" if set(sizes) == {self.size} else "resized (see --side) to"

    def rows(self, chosen: slice) -> pd.DataFrame:
        files = self.files[chosen]
        pixels = np.array([self._values(self.folder / file) for file in files])
        others = {CLASS: self.labels[chosen], FILE: [file.as_posix() for file in files]}
        return pd.DataFrame(pixels, columns=self.pixels).assign(**others)

    def _values(self, path: Path) -> np.ndarray:
        with _opened(path) as picture:
            # A large JPEG decodes far sooner at a smaller scale.
            picture.draft(None, (4 * max(self.size),) * 2)
            plain = _plain(ImageOps.exif_transpose(picture)).convert("L" if self.bands == GREY else "RGB")
            return np.asarray(plain.resize(self.size, Image.Resampling.BILINEAR)).ravel()


def _files(folder: Path) -> tuple[list[Path], list[str]]:
    """The pictures and the other files, without what systems hide. A class's folder may be a link."""
    found = (path for top in folder.iterdir() for path in (top.rglob("*") if top.is_dir() else [top]))
    files = sorted(path.relative_to(folder) for path in found if path.is_file())
    files = [file for file in files if not any(part.startswith((".", "__MACOSX")) for part in file.parts)]
    if not (pictures := [file for file in files if file.suffix.lower() in SUFFIXES]):
        raise KetlearnError(f"{folder} is a folder with no pictures ({listed(SUFFIXES)}), not a table.")
    return pictures, [file.as_posix() for file in files if file.suffix.lower() not in SUFFIXES]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = LimitError(f"{path} has more than {MOST_PIXELS:,} pixels. Scale it down.")
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            picture = Image.open(file, formats=[*FORMATS])  # given a path, it scrambles a TIFF that is turned
            if picture.width * picture.height > MOST_PIXELS:
                raise too_large
            if picture.mode == "F":
                raise KetlearnError(
                    f"{path} holds real numbers with no fixed range. Save them in an .npz file."
                )
            yield picture
    except Image.DecompressionBombError as error:
        raise too_large from error
    except KetlearnError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        raise KetlearnError(
            f"{path} is not a picture, or is damaged ({error}). Mend or remove it."
        ) from error


def _plain(picture: Image.Image) -> Image.Image:
    """With 8 bits to a band, and on white where it is transparent."""
    if picture.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them
        return Image.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture


def _has_colour(picture: Image.Image) -> bool:
    """Grey pictures are often saved in a colour mode."""
    if picture.mode != "P" and Image.getmodebase(picture.mode) == "L":
        return False
    picture.draft(None, (64, 64))
    red, green, blue = (band.tobytes() for band in _plain(picture).convert("RGB").split())
    return not red == green == blue
