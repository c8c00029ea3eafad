"""`.npz` files and MATLAB cells."""

import struct
import warnings
import zipfile

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from herml_protocols import HermlError, HermlWarning, Model, load_sets, run
from synthetic import measure, real_data

FRAMES = np.random.default_rng(0).normal(size=(6, 4))
ARRAYS = {"features": FRAMES, "subject": [7, 9, 7, 9, 9, 7], "set_id": [10, 2, 10, 2, 3, 10]}
SETS = [np.random.default_rng(n).normal(size=(n, 4)) for n in (3, 6, 2, 4)]


def npz(tmp_path, **changes):
    arrays = {name: value for name, value in (ARRAYS | changes).items() if value is not None}
    np.savez(tmp_path / "data.npz", **arrays)
    return tmp_path / "data.npz"


@pytest.mark.parametrize("kind", [int, float, str, bytes])
def test_rows_are_grouped_into_sets_whatever_the_type_of_the_ids(kind, tmp_path):
    ids = {name: np.array(ARRAYS[name]).astype(kind) for name in ("subject", "set_id")}
    loaded = load_sets(npz(tmp_path, **ids))
    assert (loaded.keys, loaded.labels) == (["2", "3", "10"], ["9", "9", "7"])
    assert_array_equal(loaded.sets[2], FRAMES[[0, 2, 5]])


@pytest.mark.parametrize("shape", [(6, 5, 5), (6, 5, 5, 1), (6, 5, 5, 3)])
def test_images_are_resized_and_scaled(shape, tmp_path):
    path = npz(tmp_path, features=None, images=np.full(shape, 51))
    assert_allclose(load_sets(path, size="3x2", equalize=False).sets[0], np.full((2, 6), 0.2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"set_id": None}, "holds features, subject. It needs"),
        ({"images": np.zeros((6, 2, 2))}, "`images` or `features`"),
        ({"subject": [1, 2]}, "`subject` has 2 entries for 6 rows"),
        ({"subject": [1, 2, 3, 2, 2, 1]}, "set '10' has rows of several people: 1, 3"),
        ({"subject": np.array(list("abcdef"), dtype=object)}, "dtype str, not object"),
        ({"subject": [" "] * 6}, "`subject` is blank in row 0"),
        ({"subject": [np.nan] * 6}, "entry 0 is NaN"),
        ({"features": np.where(FRAMES[4, 1] == FRAMES, np.nan, FRAMES)}, "Set '3' has NaN"),
        ({"features": np.zeros(6)}, r"must be \(rows, dimension\)"),
        ({"features": None, "images": np.full((6, 2, 2), 0.5)}, "Scale them so, as uint8"),
        ({"features": None, "images": np.zeros((6, 3, 8, 8), np.uint8)}, "Set '2' has shape"),
    ],
)
def test_a_bad_npz_is_explained(changes, message, tmp_path):
    with pytest.raises(HermlError, match=message):
        load_sets(npz(tmp_path, **changes))


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
@pytest.mark.parametrize("kept", [0, 10, 200])
def test_a_file_cut_short_is_refused(suffix, kept, tmp_path):
    whole = npz(tmp_path) if suffix == ".npz" else mat(tmp_path, X=cells(SETS))
    whole.write_bytes(whole.read_bytes()[:kept])
    with pytest.raises(HermlError, match="is not a readable"):
        load_sets(whole)


def test_pixel_flags_on_vectors_are_pointed_out(tmp_path):
    with pytest.warns(HermlWarning, match="vectors already"):
        load_sets(npz(tmp_path), size="8x8")


def cells(items):
    array = np.empty((1, len(items)), dtype=object)
    for position, item in enumerate(items):
        array[0, position] = item.T if isinstance(item, np.ndarray) else item
    return array


def mat(tmp_path, **variables):
    savemat(tmp_path / "data.mat", variables)
    return tmp_path / "data.mat"


def mat_73(tmp_path, **variables):
    """The HDF5 layout of MATLAB's version 7.3: axes reversed, and cells as references."""
    with h5py.File(tmp_path / "data.mat", "w", userblock_size=512) as file:

        def store(name, value):
            if isinstance(value, str):
                kind, data = "char", np.array([[ord(letter)] for letter in value], dtype=np.uint16)
            elif np.asarray(value).dtype == object:
                nodes = [store(f"#refs#/{name}{k}", cell) for k, cell in enumerate(value.ravel())]
                kind, data = "cell", np.array([[node.ref] for node in nodes], dtype=h5py.ref_dtype)
            else:
                kind, data = "double", np.atleast_2d(value).T
            file[name] = data
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name]

        for name, value in variables.items():
            store(name, value)
    return tmp_path / "data.mat"


@pytest.mark.parametrize("save", [mat, mat_73])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [([1.0, 1, 5, 5], ["1", "1", "5", "5"]), (cells(["Zoë", "007"] * 2), ["Zoë", "007"] * 2)],
)
def test_cells_hold_frames_in_columns_and_labels_are_found(save, labels, expected, tmp_path):
    loaded = load_sets(save(tmp_path, X=cells(SETS), y=labels, other=np.eye(3)))
    assert (loaded.keys, loaded.labels) == (["X/1", "X/2", "X/3", "X/4"], expected)
    assert_array_equal(np.vstack(loaded.sets), np.vstack(SETS))


def test_frames_in_rows_are_recognised_by_the_size_that_all_cells_share(tmp_path):
    loaded = load_sets(mat(tmp_path, X=cells([frames.T for frames in SETS])), per_person=2)
    assert_array_equal(np.vstack(loaded.sets), np.vstack(SETS))


def test_a_matrix_of_cells_has_a_person_in_each_row_or_column(tmp_path):
    grid = cells([np.full((3, 4), person + 0.5) for person in (1, 1, 1, 2, 2, 2)]).reshape(2, 3)
    for layout in (grid, grid.T):
        loaded = load_sets(mat(tmp_path, X=layout), per_person=3)
        assert loaded.labels == [str(int(frames[0, 0])) for frames in loaded.sets]
    with pytest.raises(HermlError, match="2 x 2 cell array X"):
        load_sets(mat(tmp_path, X=grid[:, :2]), per_person=2)


def test_only_a_vector_named_like_labels_is_taken_unasked(tmp_path):
    path = mat(tmp_path, X=cells(SETS), nframes=[3, 6, 2, 4], who=np.array(["ann", "bo"] * 2))
    with pytest.raises(HermlError, match="Cannot tell the labels"):
        load_sets(path)
    assert load_sets(path, labels="who").labels == ["ann", "bo"] * 2


def test_ambiguous_labels_must_be_named(tmp_path):
    path = mat(tmp_path, A=cells(SETS[:2]), B=cells(SETS[2:]), a=[1, 2], b=[2, 1])
    with pytest.raises(HermlError, match=r"labels=VARIABLE.*per_person=N"):
        load_sets(path)
    assert load_sets(path, labels="a+b").labels == ["1", "2", "2", "1"]
    assert load_sets(path, variables="B", labels="b").keys == ["B/1", "B/2"]
    assert load_sets(path, per_person=1).labels == ["1", "2", "1", "2"]
    (tmp_path / "labels.txt").write_bytes(b"\xef\xbb\xbfann\r\nbo \r\n\r\nbo\r\nann")
    with pytest.raises(HermlError, match="in which order"):
        load_sets(path, labels=tmp_path / "labels.txt")
    listed = load_sets(path, variables="A+B", labels=tmp_path / "labels.txt")
    assert listed.labels == ["ann", "bo", "bo", "ann"]
    savemat(tmp_path / "labels.mat", {"y": [8, 9]})
    assert load_sets(path, variables="A", labels=tmp_path / "labels.mat").labels == ["8", "9"]
    with pytest.raises(HermlError, match="2 labels for 4 sets"):
        load_sets(path, labels="a")
    with pytest.raises(HermlError, match="no cell array of matrices named C"):
        load_sets(path, variables="C")


def test_frames_in_rows_of_equal_number_take_an_option(tmp_path, caplog):
    sets = np.random.default_rng(0).normal(size=(4, 3, 5))
    path = mat(tmp_path, X=cells([frames.T for frames in sets]), y=[1, 1, 2, 2])
    with caplog.at_level("INFO", "herml"):
        assert_array_equal(load_sets(path).sets, sets.swapaxes(1, 2))
    assert "5 frames of 3 values" in caplog.text
    assert_array_equal(load_sets(path, frames="rows").sets, sets)
    assert_array_equal(load_sets(f"{path}:frames=rows").sets, sets)
    assert run("identification:frames=rows", path, "mean-cosine")["data"]["frames"] == 12


def test_the_advice_for_unlabelled_cells_works_in_every_command(tmp_path, herml):
    path = mat(tmp_path, X=cells([SETS[1] + k // 5 + k / 50 for k in range(15)]))
    method = ("--method", "mean-cosine")
    refusal = herml("fit", path, *method, "--out", "m.herml")
    advised = f"{path}:per_person=5"
    assert (refusal.status, advised in refusal.err) == (2, True)
    assert herml("fit", advised, *method, "--out", "m.herml").status == 0
    assert "3 people" in herml("enroll", "m.herml", advised, "--gallery", "g.gallery").out
    assert run("identification", advised, "mean-cosine")["data"]["people"] == 3


@pytest.mark.parametrize(
    ("suffix", "keywords", "message"),
    [
        (":per_person=2", {"per_person": 2}, "per_person is given twice"),
        (":each=2", {}, "no option 'each'"),
        ("", {"per_person": -2}, "at least 0"),
        ("", {"frames": "across"}, "one of auto, columns, rows"),
    ],
)
def test_bad_matlab_options_are_refused(suffix, keywords, message, tmp_path):
    with pytest.raises(HermlError, match=message):
        load_sets(f"{mat(tmp_path, X=cells(SETS))}{suffix}", **keywords)


def test_a_name_is_one_person_however_its_accent_is_encoded(tmp_path):
    names = ["Jose\u0301", "Jos\u00e9", "bo", "bo"]
    expected = [names[0], names[0], "bo", "bo"]
    (labels := tmp_path / "labels.txt").write_text("\n".join(names), encoding="utf-8")
    assert load_sets(mat(tmp_path, X=cells(SETS)), labels=labels).labels == expected
    path = npz(tmp_path, subject=names[:2] + names, set_id=[1, 1, 2, 2, 3, 4])
    assert load_sets(path).labels == expected
    clips = {name: [frames, frames + 1] for name, frames in zip(names, SETS, strict=True)}
    with warnings.catch_warnings(action="ignore"):  # too few people for thresholds
        assert Model.fit(clips, "mean-cosine").summary["people"] == 2


def test_labels_that_a_spreadsheet_changed_are_pointed_out(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("1\n1\n2.01103E+11\n2.01103E+11\n")
    with pytest.raises(HermlError, match=r"line 3: .*spreadsheet has rounded"):
        load_sets(mat(tmp_path, X=cells(SETS)), labels=labels)
    labels.write_text("007\n7\n8\n8\n")
    with pytest.warns(HermlWarning, match="007 and 7 count as two people"):
        load_sets(mat(tmp_path, X=cells(SETS)), labels=labels)


@pytest.mark.parametrize("rows", [10**7, 10**14, 10**30])
def test_an_npz_that_claims_a_huge_array_is_refused(rows, tmp_path):
    path = npz(tmp_path, features=None)
    with zipfile.ZipFile(path, "a") as archive, archive.open("features.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (rows, 4)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(HermlError, match=r"data\.npz is (damaged|not a readable)"):
        load_sets(path)


def test_a_matlab_file_that_claims_a_huge_array_is_refused(tmp_path):
    path = mat(tmp_path, X=cells(SETS))
    shape, huge = struct.pack("<4i", 5, 8, 1, 4), struct.pack("<4i", 5, 8, 40000, 40000)
    path.write_bytes(path.read_bytes().replace(shape, huge, 1))
    with pytest.raises(HermlError, match="X claims the shape"):
        load_sets(path)
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("X", (40000, 40000), float, chunks=True)
    with pytest.raises(HermlError, match="X claims the shape"):
        load_sets(path)


def test_real_matlab_cells():
    path = real_data("eth80-cells-v73.mat")
    loaded = load_sets(path, per_person=5)
    assert (len(loaded.sets), loaded.sets[0].shape, len(set(loaded.labels))) == (80, (41, 400), 8)
    assert 0.5 < np.max(loaded.sets) <= 1
    results = run("identification:per_person=5", path, "herml-sgm", folds=2)
    assert measure(results, "rank1")["mean"] > 0.8
