"""Image trees as users really have them."""

import io
import shutil
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageFile, ImageOps

from herml_protocols import HermlError, HermlWarning, load_sets, run
from herml_protocols._media.images import as_frame, as_shown
from synthetic import measure, write_tree

RAMP = np.add.outer(np.arange(64), 3 * np.arange(64)).astype(np.uint8)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ann" / "clip").mkdir(parents=True)
    return tmp_path / "ann" / "clip"


def test_frames_come_in_natural_order_and_strays_are_ignored(tmp_path, folder):
    for name, level in {"10.JPG": 200, "2.jpg": 100, "1.png": 50, "11.Jpeg": 250}.items():
        Image.new("L", (8, 8), level).save(folder / name)
    for stray in (
        "Thumbs.db",
        ".DS_Store",
        "._2.jpg",
        "Desktop.ini",
        "../.DS_Store",
        "../../a.txt",
    ):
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
    for suffix, dtype in {"png": np.uint16, "tif": np.uint16, "pgm": np.int32}.items():
        Image.fromarray(levels.astype(dtype) * 257).save(folder / f"deep.{suffix}")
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
    with pytest.warns(
        HermlWarning, match=r"1 file\(s\) could not be read.*2\.png|2\.png.*truncated"
    ):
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


def levels_read(root):
    (frames,) = load_sets(root, size="64x64", equalize=False, detector="none").sets
    return frames.reshape(-1, 64, 64) * 255


def encoded(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def png(side, bits, colour_type, rows=b""):
    header = struct.pack(">IIBBBBB", side, side, bits, colour_type, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("dtype", [np.float32, np.uint16, np.int32])
def test_eight_bit_levels_in_a_wider_file_read_the_same(dtype, tmp_path, folder):
    Image.fromarray(RAMP.astype(dtype)).save(folder / "0.tif")
    assert_allclose(levels_read(tmp_path), [RAMP])


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_cameras_depth_is_recognised_and_said(bits, tmp_path, folder):
    for number, scale in enumerate((2 ** (bits - 8), (2**bits - 1) / 255)):
        Image.fromarray((RAMP * float(scale)).round().astype("u2")).save(folder / f"{number}.png")
    with pytest.warns(HermlWarning, match=f"0.png is taken to hold {bits}-bit.*likewise 1.png"):
        assert_allclose(levels_read(tmp_path), [RAMP] * 2)


def test_a_dark_16_bit_image_stays_dark_and_signed_levels_are_pointed_out(tmp_path, folder):
    Image.fromarray((RAMP // 32).astype(np.uint16) * 257).save(folder / "0.tif")
    assert_allclose(levels_read(tmp_path), [RAMP // 32])
    Image.fromarray(RAMP.astype(np.float32) / 128 - 1).save(folder / "0.tif")
    with pytest.warns(HermlWarning, match="levels below 0"):
        levels_read(tmp_path)


def test_16_bit_colour_is_read_unless_its_levels_would_be_lost(tmp_path, folder):
    def save(scale):
        rows = (RAMP.repeat(3, 1).astype(int) * scale).astype(">u2")
        (folder / "0.png").write_bytes(png(64, 16, 2, b"".join(b"\0" + r.tobytes() for r in rows)))

    save(257)
    assert_allclose(levels_read(tmp_path), [RAMP])
    save(16)
    with pytest.raises(HermlError, match="16-bit colour is almost black"):
        levels_read(tmp_path)


@pytest.mark.parametrize("mode", Image.MODES)
def test_an_image_of_any_mode_can_be_shown(mode):
    assert as_frame(as_shown(Image.new(mode, (4, 6))), (2, 3), colour=False).shape == (3, 2)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_each_orientation_is_applied_once(kind, tmp_path, folder):
    exif, expected = Image.Exif(), []
    for orientation in range(1, 9):
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(RAMP).save(folder / f"{orientation}.{kind}", exif=exif, lossless=True)
        with Image.open(folder / f"{orientation}.{kind}") as stored:
            expected.append(np.asarray(ImageOps.exif_transpose(stored).convert("L")))
            assert_array_equal(as_shown(as_shown(stored)).convert("L"), expected[-1])
    assert_allclose(levels_read(tmp_path), expected)


def test_mistyped_tags_lab_heic_and_avif_are_read(tmp_path, folder):
    image = Image.fromarray(RAMP).convert("RGB")
    # Orientation 6, and a resolution as text.
    tags = struct.pack("<IHHHIIHHI4sI", 8, 2, 0x112, 3, 1, 6, 0x11A, 2, 3, b"72", 0)
    turned = image.transpose(Image.Transpose.ROTATE_90)
    turned.save(folder / "0.jpg", exif=b"Exif\0\0II*\0" + tags, quality=95)
    image.convert("LAB").save(folder / "1.tif")
    pillow_heif.from_pillow(image).save(folder / "2.HEIC", quality=95)
    shutil.copy(folder / "2.HEIC", folder / "3.heif")
    image.save(folder / "4.avif", quality=95)
    assert_allclose(levels_read(tmp_path), [RAMP] * 5, atol=4)


def test_a_jpeg_cut_short_is_read_unless_much_is_lost(tmp_path, folder):
    noise = np.random.default_rng(0).integers(256, size=(256, 64), dtype=np.uint8)
    whole = encoded(Image.fromarray(noise), "JPEG")
    for number, end in enumerate((None, -2, -30)):
        (folder / f"{number}.jpg").write_bytes(whole[:end])
    with pytest.warns(HermlWarning, match="1.jpg is cut short, and was read.*2.jpg"):
        frames = levels_read(tmp_path)
    assert_allclose(frames[:, :60], [frames[0, :60]] * 3)
    for file in folder.iterdir():
        file.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(HermlError, match="cut short, and lacks over 10%"):
        levels_read(tmp_path)
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_jpeg_is_read_and_a_huge_png_is_refused(tmp_path, folder):
    limit = Image.MAX_IMAGE_PIXELS
    data = bytearray(encoded(Image.new("L", (8, 8), 128), "JPEG"))
    # libjpeg fills the rest of the declared size with this same grey.
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 12240, 16320)
    (folder / "0.jpg").write_bytes(data)
    assert_allclose(levels_read(tmp_path), 128)
    (folder / "0.jpg").rename(folder / "0.png").write_bytes(png(13000, 8, 0))
    with pytest.raises(HermlError, match=r"0\.png.*13,000 x 13,000.*limit of 80 megapixels"):
        levels_read(tmp_path)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("name", ["0.tif", "0.gif"])
def test_later_pages_are_pointed_out(name, tmp_path, folder):
    Image.fromarray(RAMP).save(folder / name, save_all=True, append_images=[Image.fromarray(~RAMP)])
    with pytest.warns(HermlWarning, match=f"{name} has several pages"):
        assert_allclose(levels_read(tmp_path), [RAMP])


def test_many_unreadable_frames_share_a_warning(tmp_path, folder):
    Image.fromarray(RAMP).save(folder / "good.png")
    for number in range(30):
        (folder / f"{number}.jpg").write_text("lost")
    with pytest.warns(HermlWarning) as caught:
        levels_read(tmp_path)
    assert len(caught) == 2
    assert "no known image format" in str(caught[0].message)
    assert "30 file(s)" in str(caught[1].message)


def test_other_files_and_empty_folders_are_named_and_left_out(tmp_path):
    root = write_tree(tmp_path, people=["ann"], sets=1)
    (root / "ann" / "New folder").mkdir()
    for name in ("raw.CR2", "set0/notes.txt", "Thumbs.db"):
        (root / "ann" / name).write_text("something")
    with pytest.warns(HermlWarning) as caught:
        assert load_sets(root).keys == ["ann/set0"]
    files, folders = (str(warning.message) for warning in caught)
    assert all(word in files for word in ("2 file(s)", "raw.CR2", "notes.txt"))
    assert all(word in folders for word in ("1 folder(s)", "New folder"))


def test_a_stuck_pixel_does_not_darken_twelve_bit_levels():
    levels = np.random.default_rng(0).integers(256, size=(64, 64))
    stored = (16 * levels).astype(np.uint16)
    stored[0, 0], levels[0, 0] = 65535, 255
    assert np.array_equal(as_shown(Image.fromarray(stored)), levels)
