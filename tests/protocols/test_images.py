"""Image trees as users really have them."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from herml_protocols import HermlError, HermlWarning, load_sets, run
from synthetic import measure, write_tree


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ann" / "clip").mkdir(parents=True)
    return tmp_path / "ann" / "clip"


def test_frames_come_in_natural_order_and_strays_are_ignored(tmp_path, folder):
    for name, level in {"10.JPG": 200, "2.jpg": 100, "1.png": 50, "11.Jpeg": 250}.items():
        Image.new("L", (8, 8), level).save(folder / name)
    for stray in ("Thumbs.db", ".DS_Store", "._2.jpg", "notes.txt", "../.DS_Store", "../../a.txt"):
        (folder / stray).write_text("not an image")
    (tmp_path / "__MACOSX" / "ann").mkdir(parents=True)
    loaded = load_sets(tmp_path, equalize=False)
    assert (loaded.keys, loaded.labels) == (["ann/clip"], ["ann"])
    assert_allclose(loaded.sets[0][:, 0] * 255, [50, 100, 200, 250])


def test_every_kind_of_image_is_read_as_a_viewer_shows_it(tmp_path, folder):
    levels = np.random.default_rng(0).integers(256, size=(6, 10), dtype=np.uint8)
    levels[0, 0] = 255
    grey = Image.fromarray(levels)
    grey.save(folder / "grey.png")
    grey.convert("RGB").save(folder / "colour.bmp")
    grey.convert("RGB").convert("CMYK").save(folder / "cmyk.tif")
    palette = Image.fromarray(255 - levels)
    palette.putpalette([255 - level for level in range(256) for _ in "rgb"])
    palette.save(folder / "palette.png")
    for suffix in ("png", "tif", "pgm"):
        Image.fromarray(levels.astype(np.uint16) * 257).save(folder / f"deep.{suffix}")
    Image.fromarray((levels / 255).astype(np.float32)).save(folder / "float.tif")
    transparent = grey.convert("RGBA")
    transparent.putpixel((0, 0), (0, 0, 0, 0))
    transparent.save(folder / "transparent.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    grey.transpose(Image.Transpose.ROTATE_90).save(folder / "rotated.png", exif=exif)

    (frames,) = load_sets(tmp_path, size="10x6", equalize=False).sets
    assert_allclose(frames * 255, np.tile(levels.ravel(), (10, 1)))


def test_equalising_gives_the_share_of_pixels_at_or_below(tmp_path, folder):
    Image.fromarray(np.array([[9, 200], [9, 30]], dtype=np.uint8)).save(folder / "0.png")
    Image.new("L", (2, 2), 7).save(folder / "1.png")
    assert_array_equal(load_sets(tmp_path, size=(2, 2)).sets[0], [[0.5, 1, 0.5, 0.75], [1] * 4])


def test_a_corrupt_image_is_named_and_counted_and_the_rest_is_kept(tmp_path):
    root = write_tree(tmp_path / "data")
    cut = root / "bo" / "set1" / "2.png"
    cut.write_bytes(cut.read_bytes()[:90])
    with pytest.warns(HermlWarning, match=r"1 file\(s\) could not be read.*2\.png"):
        results = run("identification", root, "mean-cosine")
    assert results["data"]["unreadable_files"] == [str(cut)]
    assert (results["data"]["frames"], measure(results, "rank1")["mean"]) == (47, 1)


def test_a_set_with_no_readable_frame_is_a_named_miss(tmp_path):
    root = write_tree(tmp_path / "data")
    for person, number in (("bo", 3), ("cy", 0)):
        for file in (root / person / f"set{number}").iterdir():
            file.write_text(f"lost {person}")
    rows = [
        f"1,{person}/set{number},{role}"
        for person in ("ann", "bo", "cy")
        for number in range(4)
        for role in (["probe"] if number == 3 else ["train", "gallery"])
    ]
    (tmp_path / "splits.csv").write_text("\n".join(["fold,set_id,role", *rows]))
    with pytest.warns(HermlWarning, match="could not be read|no readable frame"):
        results = run("identification", root, splits=tmp_path / "splits.csv")
    assert results["data"]["unreadable_sets"] == ["bo/set3", "cy/set0"]
    assert measure(results, "rank1")["mean"] == pytest.approx(2 / 3)


def test_an_empty_set_and_a_wrong_layout_are_named(tmp_path, folder):
    with pytest.raises(HermlError, match=r"ann.clip is empty"):
        load_sets(tmp_path)
    with pytest.raises(HermlError, match="holds no sets"):
        load_sets(folder)


def test_loose_photos_are_sets_of_one_frame_with_a_warning(tmp_path):
    root = write_tree(tmp_path, people=["ann"], sets=1)
    shutil.copy(root / "ann" / "set0" / "0.png", root / "ann" / "photo.png")
    with pytest.warns(HermlWarning, match="ann/photo.png"):
        assert [len(frames) for frames in load_sets(root).sets] == [1, 4]


def test_features_replace_the_frames_and_can_be_normalised(tmp_path):
    root = write_tree(tmp_path / "data", people=["ann"], sets=2)
    (features := tmp_path / "features" / "ann").mkdir(parents=True)
    np.save(features / "set0.npy", [[3.0, 4.0], [0.0, 0.0]])
    with pytest.raises(HermlError, match=r"lacks 1 file\(s\): ann/set1\.npy"):
        load_sets(root, features=features.parent)
    np.save(features / "set1.npy", [[0.0, 2.0]])
    loaded = load_sets(root, features=features.parent, normalize=True)
    assert_allclose(np.vstack(loaded.sets), [[0.6, 0.8], [0, 0], [0, 1]])
    assert load_sets(features.parent).keys == loaded.keys
