import shutil
from collections import Counter

import numpy as np
import pytest

from herml_protocols import HermlError, HermlWarning, run
from standins import frames_of, write_features, write_frames
from synthetic import real_data


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    names = real_data("protocol-files/ytc/video_names.txt").read_text().split()
    return write_features(tmp_path_factory.mktemp("ytc"), {n[:-4]: n[12:-4] for n in names})


@pytest.mark.parametrize("disjoint", [False, True])
def test_trials_on_the_real_names(disjoint, features, plan):
    drawn = plan(f"ytc:disjoint={disjoint}", features)
    keys, people = np.array(drawn.dataset.keys), np.array(drawn.dataset.people)
    assert (len(keys), len(set(people)), len(drawn.folds)) == (1910, 47, 10)
    assert (drawn.official, drawn.missing) == (not disjoint, [])
    shared = []
    for fold in drawn.folds:
        test = fold.tests["YTC"]
        assert list(Counter(people[test.gallery]).values()) == [3] * 47
        assert list(Counter(people[test.probes]).values()) == [6] * 47
        assert list(fold.train) == list(test.gallery)
        assert not set(test.gallery) & set(test.probes)
        videos = {(key[5:7], key[12:]) for key in keys[test.gallery]}
        shared += [(key[5:7], key[12:]) in videos for key in keys[test.probes]]
    assert not any(shared) if disjoint else 0.65 < np.mean(shared) < 0.8


def test_published_figures_stand_only_beside_a_full_run(features, run_three, tmp_path):
    results, rates = run_three("ytc", tmp_path, "rank1", features=features, folds=1)
    assert min(rates) > 0.95
    assert results["published"] is None
    methods = ["msm", "msm:dimensions=1"]
    full = run("ytc", tmp_path, methods, features=features, out=tmp_path, scores=False, cache=False)
    assert [(r["method"], r["mean"]) for r in full["published"]["results"]] == [("msm", 0.611)]
    assert "| msm (published) | 61.1 |" in (tmp_path / "tables/results.md").read_text()


def test_the_real_clips_are_read_as_a_partial_copy_on_request(tmp_path):
    for number, clip in enumerate(sorted(real_data("videos/ytc").glob("*.avi")), 1):
        shutil.copy(clip, tmp_path)
        (tmp_path / f"{number:04}{clip.stem[4:]}.AVI").write_bytes(clip.read_bytes() + b"\0")
    with pytest.raises(HermlError, match=r"(?s)1,902 clip\(s\) missing.*ytc:partial=true"):
        run("ytc", tmp_path)
    with pytest.warns(HermlWarning, match="partial|4 test set.s. share frames"):
        results = run("ytc:partial=true", tmp_path, "mean-cosine", detector="haar:fps=2", folds=1)
    assert len(results["data"]["leaked_sets"]) == 4  # each probe is a copy of an enrolled clip
    assert results["partial"]
    assert (results["data"]["people"], results["results"][0]["mean"]) == (4, 1)


def test_a_users_own_crops(tmp_path, run_three):
    for key in (f"{person}/clip{k}" for person in "abcdef" for k in range(9)):
        write_frames(tmp_path / key, frames_of(key, key[0]))
    with pytest.raises(HermlError, match=r"(?s)own clip names.*54 clips of 6 people"):
        run("ytc:disjoint=true", tmp_path)
    assert min(run_three("ytc:partial=true", tmp_path, "rank1", folds=2)[1]) > 0.9
