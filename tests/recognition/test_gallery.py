import copy
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from herml_protocols import Gallery, HermlError, HermlWarning, Model
from herml_protocols._scoring.thresholds import threshold_at
from synthetic import people_sets


def enrolled(model, clips, people, sets=3):
    gallery = Gallery(model)
    gallery.enroll({f"p{person}": clips[f"p{person}"][:sets] for person in people})
    return gallery


def subjects(gallery, probes, far=None):
    return [row["subject"] for row in gallery.identify(probes, far)]


def test_new_people_need_no_retraining_and_strangers_are_unknown(model, clips):
    gallery, probes = enrolled(model, clips, range(10)), [sets[3] for sets in clips.values()]
    assert subjects(gallery, probes[:10], far=0.04) == list(clips)[:10]
    strangers, _ = people_sets(people=100, sets=1, seed=1)
    assert subjects(gallery, strangers, far=0.04).count(None) >= 85


def test_a_probe_scores_the_same_alone_and_after_a_reload(model, clips, tmp_path):
    gallery, probes = enrolled(model, clips, range(12)), [sets[3] for sets in clips.values()]
    gallery.save(tmp_path / "g")
    alone = [Gallery.load(tmp_path / "g").identify(probe)[0]["score"] for probe in probes]
    assert_allclose(alone, [row["score"] for row in gallery.identify(probes)], rtol=1e-12)


def test_the_threshold_depends_on_who_is_enrolled_and_not_on_how_they_came(model, clips):
    gallery = enrolled(model, clips, range(4, 9))
    before = gallery.threshold(0.2)
    gallery.enroll({person: clips[person][:3] for person in ("p9", "p10", "p0")})
    at_once = enrolled(model, clips, [*range(4, 11), 0])
    assert gallery.threshold() == pytest.approx(at_once.threshold())
    for person in ("p9", "p10", "p0"):
        gallery.remove(person)
    assert gallery.threshold(0.2) == pytest.approx(before)


def test_enrolling_again_adds_only_what_is_new(model, clips):
    gallery = enrolled(model, clips, [8, 9])
    assert gallery.enroll({"p8": clips["p8"], "p9": clips["p9"][:3]}) == {"p8": 1}
    with pytest.warns(HermlWarning, match="is enrolled as p9 too"):
        gallery.enroll(clips["p9"][0], name="twin")
    assert gallery.people == {"p8": 4, "p9": 3, "twin": 1}


def test_another_model_is_refused_unless_the_gallery_is_rebuilt(model, clips, tmp_path):
    enrolled(model, clips, [8, 9]).save(path := tmp_path / "g")
    other, before = Model.fit(clips, "mean-cosine"), path.read_bytes()
    with (
        pytest.raises(HermlError, match=r"another model.*--replace-model"),
        Gallery.editing(path, other),
    ):
        pass
    with (
        pytest.raises(HermlError, match="no file"),
        Gallery.editing(path, other, replace_model=True) as g,
    ):
        g.enroll(tmp_path / "missing")
    assert path.read_bytes() == before
    with (
        pytest.raises(HermlError, match=r"would lose 1 of its people \(p9\).*--force"),
        Gallery.editing(path, other, replace_model=True) as gallery,
    ):
        gallery.enroll({"p8": clips["p8"]})
    assert path.read_bytes() == before
    with Gallery.editing(path, other, replace_model=True, force=True) as gallery:
        gallery.enroll({"p8": clips["p8"]})
    assert Gallery.load(path).people == {"p8": 4}


def test_enrolling_from_several_processes_at_once_loses_nothing(clips, tmp_path):
    people = ["p8", "p9", "p10"]
    for person in people:
        np.save(tmp_path / person, clips[person][0])
    command = [sys.executable, "-m", "herml_protocols", "enroll", "--gallery", "g"]
    running = [subprocess.Popen([*command, f"{p}.npy", "--name", p], cwd=tmp_path) for p in people]
    assert [process.wait() for process in running] == [0, 0, 0]
    assert Gallery.load(tmp_path / "g").people == dict.fromkeys(people, 1)


def test_odd_names_stay_text(model, clips, herml, tmp_path):
    names = ["=1+1", "<script>", "Zoe\u0308 Ng", "007", "[bold]x", "unknown"]
    model.save(tmp_path / "m")
    for number, name in enumerate(names):
        np.save(tmp_path / f"{number}.npy", clips[f"p{number + 6}"][3])
        assert herml("enroll", "m", f"{number}.npy", "--gallery", "g", "--name", name).status == 0
    rows = json.loads(herml("identify", "g", *(f"{k}.npy" for k in range(6)), "--json").out)
    assert [row["subject"] for row in rows] == names
    assert all(name in herml("gallery", "list", "g").out for name in names)
    assert herml("gallery", "remove", "g", "Zo\u00eb Ng").status == 0
    assert len(json.loads(herml("gallery", "list", "g", "--json").out)) == 5


def test_a_rate_below_what_the_data_supports_names_one_that_works():
    for count in (2, 3, 7, 10, 30, 99, 100, 101, 1234):
        scores = np.arange(float(count))
        with pytest.raises(HermlError, match="lowest rate") as refusal:
            threshold_at(0.9 / count, scores, "scores", "")
        lowest = float(str(refusal.value).split()[-1].rstrip("."))
        assert 1 <= lowest * count * (1 + 1e-9) < 1.1
        assert threshold_at(lowest, scores, "scores", "") > count - 1


def test_tied_scores_do_not_raise_the_rate():
    scores = np.repeat([0.0, 1.0], [80, 20])
    assert np.mean(scores >= threshold_at(0.1, scores, "scores", "")) == 0


def test_threads_that_enrol_remove_identify_and_save_lose_nothing(model, clips, tmp_path):
    sets, _ = people_sets(people=40, sets=1, seed=2)
    gallery = enrolled(model, clips, [8, 9])

    def work(number):
        added = gallery.enroll(sets[number // 2], name=f"n{number // 2}")  # each comes twice
        gallery.enroll(sets[number // 2] + number + 1, name=f"guest{number}")
        assert subjects(gallery, sets[number // 2]) != [None]
        gallery.remove(f"guest{number}")
        if number % 8 == 7:
            gallery.save(tmp_path / "g")
        return sum(added.values())

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(80))) == 40
    in_turn = enrolled(model, clips, [8, 9])
    in_turn.enroll({f"n{number}": [frames] for number, frames in enumerate(sets)})
    assert copy.copy(gallery).people == in_turn.people
    assert gallery.threshold(0.1) == pytest.approx(in_turn.threshold(0.1))
    assert Gallery.load(tmp_path / "g").people["p8"] == 3


def test_a_training_persons_name_on_someone_else_leaves_the_rate_alone():
    def by_id(sets, first=0):
        return {str(first + k): sets[3 * k : 3 * k + 3] for k in range(30)}

    model = Model.fit(by_id(people_sets(people=30, sets=3)[0]))
    # People from another camera, who look more alike than the training people do.
    others = [frames + 3 for frames in people_sets(people=130, sets=3, seed=1)[0]]
    shares = []
    for first in (0, 100):
        gallery = Gallery(model)
        gallery.enroll(by_id(others, first))
        shares.append(np.mean([name is not None for name in subjects(gallery, others[90::3], 0.1)]))
    assert shares[0] == pytest.approx(shares[1], abs=0.03)
    assert shares[0] < 0.2
