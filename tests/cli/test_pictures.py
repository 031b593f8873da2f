"""A folder of pictures is read as the table of its pixels."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ketlearn import KetlearnError, LimitError
from ketlearn.cli.tables import pictures
from ketlearn.cli.tables.dataset import Choices, read_dataset
from ketlearn.cli.tables.options import Options

RAMP = (np.arange(24).reshape(4, 6) * 10).astype(np.uint8)


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)


def read(folder, **options):
    return read_dataset(folder, Options(**options), Choices(time=True))


def stripes(folder, count, seed, colour=True):
    """Pictures of mixed sizes that are bright at the left or at the top."""
    rng = np.random.default_rng(seed)
    for k in range(count):
        height, width = rng.integers(20, 60, 2)
        values = rng.integers(0, 80, (height, width, 3) if colour else (height, width), np.uint8)
        values[np.s_[: height // 2] if k % 2 else np.s_[:, : width // 2]] += 150
        save(folder / ("top" if k % 2 else "left") / f"{k}.{'JPG' if k % 3 else 'png'}", values)


def test_a_picture_gives_the_same_pixels_however_it_was_saved(tmp_path):
    grey, turned = Image.fromarray(RAMP), Image.Exif()
    turned[0x0112] = 6  # to be shown a quarter turn clockwise
    save(tmp_path / "1/plain.png", grey)
    save(tmp_path / "1/deeper/colour mode.bmp", grey.convert("RGB"))
    save(tmp_path / "1/palette.gif", grey)
    save(tmp_path / "1/turned.png", np.rot90(RAMP), exif=turned)
    save(tmp_path / "1/turned.tif", np.rot90(RAMP), exif=turned)
    save(tmp_path / "NA/deep.png", RAMP.astype(np.uint16) * 257)
    save(tmp_path / "NA/ink.png", np.dstack([0 * RAMP, 255 - RAMP]))
    save(tmp_path / "NA/lossless.webp", grey, lossless=True)
    for stray in "NA/Thumbs.db", "NA/._ink.png", "README.txt":
        (tmp_path / stray).write_text("no picture")
    data = read(tmp_path)
    assert np.array_equal(data.X, np.tile(RAMP.ravel(), (8, 1)))
    assert data.y.tolist() == ["1"] * 5 + ["NA"] * 3
    assert "grey pictures, of 6 x 4 pixels; 2 other files skipped: NA/Thumbs.db, README.txt" in data.notes[0]


def test_mixed_sizes_are_brought_to_one(tmp_path):
    stripes(tmp_path / "colour", 6, 0)
    stripes(tmp_path / "grey", 12, 0, colour=False)
    assert read(tmp_path / "colour").X.shape == (6, 16 * 16 * 3)
    assert read(tmp_path / "grey").X.shape == (12, 32 * 32)
    small = read(tmp_path / "grey", side=2)
    assert np.array_equal(small.X["grey 0:1"] > small.X["grey 1:0"], small.y == "top")


def test_fit_test_and_predict(command, tmp_path):
    stripes(tmp_path / "learn", 24, 0)
    stripes(tmp_path / "new", 8, 1, colour=False)
    found = command("fit learn --test new -m kernel --side 4 -o m.ketl --json").json
    assert found["score"] == 1 and found["test_rows"] == 8 and len(found["features"]) == 48
    rows = pd.read_csv(io.StringIO(command("predict m.ketl new").out))
    assert len(rows) == 8 and rows.file.str.split("/").str[0].tolist() == rows.prediction.tolist()
    rows = pd.read_csv(io.StringIO(command("predict m.ketl new/top").out))
    assert rows.file.tolist() == ["1.JPG", "3.png", "5.JPG", "7.JPG"] and set(rows.prediction) == {"top"}
    assert command("fit new/top").refuses("a subfolder of pictures for each class")
    assert command("fit learn --test new/top").refuses("a subfolder of pictures for each class")
    assert command("fit iris -m kernel --holdout 0 -o iris.ketl").status == 0
    assert command("predict iris.ketl new").refuses("not from pictures")


def test_what_cannot_be_read_is_named(tmp_path, monkeypatch):
    with pytest.raises(KetlearnError, match="no pictures"):
        read(tmp_path)
    stripes(tmp_path / "train", 4, 0)
    stripes(tmp_path / "test", 4, 0)
    with pytest.raises(KetlearnError, match="parts of a split"):
        read(tmp_path)
    cut = tmp_path / "test/left/0.png"
    cut.write_bytes(cut.read_bytes()[:300])
    with pytest.raises(KetlearnError, match=r"0\.png is not a picture, or is damaged"):
        read(tmp_path / "test")
    monkeypatch.setattr(pictures, "MOST_PIXELS", 300)
    with pytest.raises(LimitError, match="more than 300 pixels"):
        read(tmp_path / "train")
