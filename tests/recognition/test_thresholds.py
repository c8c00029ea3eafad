"""With no flag, a gallery names about one stranger in a hundred. Real faces are in test_rates."""

import json

import numpy as np
import pytest
from PIL import Image

from harness import plugin
from herml_protocols import Gallery, HermlError, HermlWarning, Model, group
from herml_protocols.hookspecs import Encoder, Part, TrainableEncoder
from synthetic import people_sets

pytestmark = pytest.mark.filterwarnings("ignore:Held-out accuracy is poor")


def faces(people, seed, shared=0.0, dimension=64, sets=2):
    """(people, sets, 1, dimension). `shared` is a part that all have, as dlib's vectors do."""
    random = np.random.default_rng(seed)
    looks = random.normal(shared, 1, (people, 1, 1, dimension))
    return looks + random.normal(0, 0.3, (people, sets, 1, dimension))


def share_named(gallery, probes, **how):
    return np.mean([row["subject"] is not None for row in gallery.identify(list(probes), **how)])


def gallery_of(sets, model=None, **options):
    gallery = Gallery(model, **options)
    gallery.enroll({f"n{number}": [each] for number, each in enumerate(sets)})
    return gallery


@pytest.mark.parametrize("shared", [0, 3])
@pytest.mark.parametrize("people", [10, 100, 600])
def test_features_of_any_kind_and_number_need_no_threshold(people, shared):
    known = faces(people, 0, shared)
    gallery = gallery_of(known[:, 0])
    assert share_named(gallery, faces(500, 1, shared)[:, 0]) <= 0.03
    assert share_named(gallery, known[:100, 1]) >= 0.95


def test_few_peoples_features_ask_for_a_threshold_or_for_strangers():
    known = faces(9, 0)
    gallery = gallery_of(known[:, 0])
    with pytest.raises(HermlError, match="Give --threshold"):
        gallery.identify(known[0, 1])
    gallery.enroll(strangers={f"s{n}": [each] for n, each in enumerate(faces(6, 2)[:, 0])})
    assert share_named(gallery, faces(300, 1)[:, 0]) <= 0.03
    assert share_named(gallery, known[:, 1]) == 1


def test_one_enrolled_person_among_the_strangers_costs_nobody_their_name():
    known, others = faces(10, 0), faces(100, 2)[:, 0]
    gallery = gallery_of(known[:, 0])
    gallery.enroll(strangers={str(n): [each] for n, each in enumerate([*others, known[3, 1]])})
    assert share_named(gallery, known[:, 1]) == 1


class Levels(Encoder):
    """A network that states no threshold, and adds `shared` to all its vectors."""

    size, colour, shared = (8, 8), False, 0.0

    def encode(self, frames, ctx):
        return frames.reshape(len(frames), -1) / 127.5 - 1 + self.shared


def pictures(people, seed):
    return (127.5 + 35 * faces(people, seed).reshape(people, 2, 1, 8, 8)).clip(0, 255).astype("u1")


@pytest.mark.parametrize("shared", [0, 1])
@pytest.mark.parametrize("people", [1, 3])
def test_a_network_of_ones_own_works_from_one_person_up(people, shared):
    network = type("Network", (Levels,), {"shared": shared})
    own = plugin(encoders=[Part("own", network, "")])
    known = pictures(people, 0)
    gallery = gallery_of(known[:, 0], encoder="own", plugins=[own])
    assert share_named(gallery, pictures(300, 1)[:, 0]) <= 0.03
    assert share_named(gallery, known[:, 1]) == 1


@pytest.mark.filterwarnings("ignore:There is too little")
@pytest.mark.parametrize("method", ["herml", "herml-sgm", "mean-cosine"])
@pytest.mark.parametrize("trained", [2, 4, 24])
def test_a_gallery_with_a_model_turns_strangers_away(method, trained):
    sets, _ = people_sets(people=trained)
    clips = {str(person): sets[4 * person : 4 * person + 4] for person in range(trained)}
    gallery = Gallery(Model.fit({person: own[:3] for person, own in clips.items()}, method))
    gallery.enroll({person: own[:3] for person, own in clips.items()})
    assert share_named(gallery, people_sets(people=200, sets=1, seed=1)[0]) <= 0.05
    assert any(row["subject"] for row in gallery.identify([own[0] for own in clips.values()]))


def test_strangers_on_whom_the_model_trained_do_not_lower_its_threshold(clips):
    model = Model.fit(trained := dict(list(clips.items())[:10]), "herml-sgm")
    alone, helped = Gallery(model), Gallery(model)
    alone.enroll({"p11": clips["p11"]})
    helped.enroll({"p11": clips["p11"]}, strangers=trained)
    assert helped.threshold(0.2) >= alone.threshold(0.2)


class Memorising(TrainableEncoder):
    """Parts the frames that it has seen perfectly, and others far less."""

    size = (8, 8)

    def __init__(self, seen=None):
        self.seen = seen

    def fit(self, sets, supervision, ctx):
        owners = np.repeat(supervision.people, list(map(len, sets)))
        return Memorising({"frames": np.concatenate(sets), "owners": owners})

    def encode(self, frames, ctx):
        vectors = frames.reshape(len(frames), -1) / 127.5 - 0.6
        for row, frame in enumerate(frames):
            for owner in self.seen["owners"][(self.seen["frames"] == frame).all(axis=(1, 2))]:
                vectors[row] = np.eye(64)[owner]
        return vectors

    def state(self):
        return self.seen

    def restore(self, state):
        return Memorising(state)


def test_a_trained_encoder_is_calibrated_on_people_whom_it_has_not_seen():
    own = plugin(encoders=[Part("own", Memorising, "")])
    training = {str(number): list(sets) for number, sets in enumerate(pictures(30, 2))}
    model, known = Model.fit(training, "mean-cosine", encoder="own", plugins=[own]), pictures(1, 0)
    gallery = gallery_of(known[:, 0], model)
    assert share_named(gallery, pictures(300, 1)[:, 0]) <= 0.03
    assert (share_named(gallery, known[:, 1]), model.summary["among"]) == (1, 10)


def test_the_accuracy_of_a_fit_is_true_for_the_number_of_people_that_it_states(herml, tmp_path):
    sets = np.array(people_sets(people=236, sets=2, frames=(6, 6), noise=1.5)[0])
    sets = sets.reshape(236, 2, *sets.shape[1:])
    model = Model.fit({str(person): list(own) for person, own in enumerate(sets[:36])}, "mean-lda")
    among, right = model.summary["among"], []
    for start in range(36, 236 - among, among):
        new = list(np.concatenate(sets[start : start + among]))
        scores = model.similarity(new, new) - 1e9 * np.eye(len(new))
        right += list(scores.argmax(axis=1) // 2 == np.arange(len(new)) // 2)
    assert (among, 0.3 < np.mean(right) < 0.95) == (6, True)
    assert model.summary["accuracy"] == pytest.approx(np.mean(right), abs=0.1)


def test_strangers_keep_their_labels_and_get_no_other_persons():
    gallery, strangers = gallery_of(faces(10, 0)[:, 0]), faces(40, 1)
    labels = [row["stranger"] for row in gallery.identify([*strangers[:, 0], *strangers[:, 1]])]
    assert labels[:40] == labels[40:]
    assert len(set(labels)) == 40


@pytest.mark.parametrize("shared", [0, 3])
def test_group_sorts_many_peoples_features_with_no_threshold(shared, herml, tmp_path):
    (tmp_path / "in").mkdir()
    for number, each in enumerate(np.concatenate(faces(15, 0, shared, sets=3))):
        np.save(tmp_path / f"in/{number}.npy", each)
    done = herml("group", "in", "--out", "out", "--json")
    groups = np.reshape([row["group"] for row in json.loads(done.out)], (15, 3))
    assert ((groups == groups[:, :1]).all(), len(set(groups.flat))) == (True, 15)
    assert "by the scores between the groups" in done.err


@pytest.mark.parametrize("shared", [0, 1])
def test_group_needs_no_threshold_with_a_network(shared, tmp_path):
    own = plugin(encoders=[Part("own", type("Network", (Levels,), {"shared": shared}), "")])
    for number, picture in enumerate(pictures(3, 0).reshape(6, 8, 8)):
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
    rows = group(sorted(tmp_path.iterdir()), tmp_path / "out", encoder="own", plugins=[own])
    assert "".join(row["group"][-1] for row in rows) == "112233"


def test_the_papers_learner_with_landmarks_refuses_to_enrol_its_training_clips(clips):
    with pytest.warns(HermlWarning, match="approximate"):
        model = Model.fit(dict(list(clips.items())[:10]), "herml-sgm:landmarks=12")
    gallery = Gallery(model)
    assert gallery.enroll({"p11": clips["p11"]}) == {"p11": 4}
    with pytest.raises(HermlError, match="landmarks=all"):
        gallery.enroll({"p0": clips["p0"]})
