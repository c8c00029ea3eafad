import csv

import numpy as np
import pytest
from scipy.io import loadmat, savemat
from sklearn.metrics import roc_auc_score

from herml_protocols import HermlError, HermlWarning, run
from portraits import tracks_of
from standins import frames_of, write_features, write_ytf, ytf_rows
from synthetic import measure, real_data


@pytest.fixture(scope="module")
def ytf(tmp_path_factory):
    return write_ytf(tmp_path_factory.mktemp("ytf"), ytf_rows())


def listing(plan):
    return [tuple(row) for row in plan.splits[1:]]


def test_the_real_pairs_from_text_and_from_matlab(tmp_path, plan):
    lists = real_data("protocol-files/ytf")
    names = (lists / "Youtube_names.txt").read_text().split()
    features = write_features(tmp_path / "f", {name: name.split("/")[0] for name in names})
    drawn = plan("ytf", lists, features=features)
    people = np.array(drawn.dataset.people)
    assert (len(people), len(set(people)), drawn.missing) == (3226, 1447, [])
    tested = [np.unique(fold.tests["YTF"].pairs) for fold in drawn.folds]
    assert list(map(len, tested)) == [317, 343, 325, 317, 316, 326, 334, 303, 328, 317]
    for fold, sets in zip(drawn.folds, tested, strict=True):
        assert len(fold.supervision.pairs) == 4500
        assert not set(people[sets]) & set(people[fold.train])
    assert drawn.official

    table = loadmat(lists / "Youtube_splits.mat")["m"]
    variables = {"video_names": np.array(names, dtype=object)[:, None], "Splits": table}
    savemat(tmp_path / "meta_and_splits.mat", variables)
    assert listing(plan("ytf", tmp_path, features=features)) == listing(drawn)


def test_end_to_end(ytf, run_three):
    results, accuracies = run_three("ytf", ytf, "accuracy", folds=1)
    assert min(accuracies) > 0.8
    assert results["methods"]["herml"]["encoder"]["options"] == {"size": "24x40", "equalize": False}


@pytest.mark.parametrize("source", ["aligned", "frames", "fplbp"])
def test_each_source_gives_the_face(source, ytf, plan):
    dataset = plan(f"ytf:source={source}", ytf).dataset
    (track,) = tracks_of(dataset.sources[0], size="24x40")
    faces = frames_of(dataset.keys[0], dataset.people[0], 3, (40, 40))
    expected = faces[:, ::10, ::10].reshape(3, 16) if source == "fplbp" else faces[:, :, 8:32]
    np.testing.assert_allclose(track.faces.frames, expected, atol=1)


def test_corrected_labels_reach_the_measures_and_the_score_files(ytf, tmp_path):
    rows = [(*row, 1 - row[4] if row[1] in (1, 9) else row[4]) for row in ytf_rows()]
    (file := tmp_path / "s.txt").write_text("\r\n".join(", ".join(map(str, r)) for r in rows))
    with pytest.warns(HermlWarning, match="its original ones are used"):
        assert measure(run("ytf", ytf, "mean-cosine", splits=file), "auc")["pooled"] == 1
    results = run("ytf:labels=corrected", ytf, "mean-cosine", splits=file, out=tmp_path)
    written = [
        row
        for name in results["methods"]["mean-cosine"]["score_files"]
        for row in csv.DictReader((tmp_path / name).read_text().splitlines())
    ]
    genuine = [row["probe_subject_id"] == row["bio_ref_subject_id"] for row in written]
    assert genuine == [bool(row[5]) for row in rows]
    pooled = roc_auc_score(genuine, [float(row["score"]) for row in written])
    assert measure(results, "auc")["pooled"] == pytest.approx(pooled)
    accuracy = measure(results, "accuracy")
    assert accuracy["sem"] == pytest.approx(np.std(accuracy["folds"], ddof=1) / 3**0.5)


def test_faulty_lists_are_named_by_line_and_all_at_once(ytf, tmp_path):
    rows = [", ".join(map(str, row)) for row in ytf_rows() if row[0] < 3 or row[4]]
    rows[1:3] = ["1, 2, Nobody/3, Al-Person_ax/0, 0", "1, 3, Al-Person_ax/0, 1"]
    (tmp_path / "s.txt").write_text("\n".join(rows))
    with pytest.raises(HermlError) as refusal:
        run("ytf", ytf, splits=tmp_path / "s.txt")
    for problem in ("Nobody/3 (line 2)", "line 3: expected", "fold 3 has only one kind"):
        assert problem in str(refusal.value)
    with pytest.raises(HermlError, match=r"splits_corrected\.txt is not in"):
        run("ytf:labels=corrected", ytf)


@pytest.mark.parametrize("cell", ["", "NaN", "one"])
def test_a_damaged_first_row_is_not_taken_for_a_header(cell, ytf, tmp_path):
    rows = [", ".join(map(str, row)) for row in ytf_rows()]
    (tmp_path / "s.txt").write_text("\n".join([cell + rows[0][1:], *rows[1:]]))
    with pytest.raises(HermlError, match="line 1: expected"):
        run("ytf", ytf, splits=tmp_path / "s.txt")


def test_options_that_would_do_nothing_are_refused(ytf, plan, tmp_path):
    with pytest.raises(HermlError, match="window, max_frames cannot apply to --features"):
        plan("ytf:max_frames=2,window=2", ytf, features=tmp_path)
    with pytest.raises(HermlError, match="window cannot apply to descriptors"):
        plan("ytf:source=fplbp,window=2", ytf)
