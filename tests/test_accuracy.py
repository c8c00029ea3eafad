"""Accuracy on real faces and objects, against an independent prototype on the same splits."""

import csv

import numpy as np
import pytest

from herml_plugin import HERML
from herml_protocols import load_sets, run
from synthetic import measure, real_data

# The data, and the prototype's rank-1 for herml, herml-sgm, mean-lda and mean-cosine. On LFW its
# herml-sgm sampled the constraints, which does worse.
TASKS = {
    "eth80": ("eth80.npz", 93.5, 92.8, 89.5, 76.5),
    "pie-seen": ("pie.npz", 93.9, 74.8, 90.8, 38.9),
    "pie-unseen": ("pie.npz", 93.3, 71.0, 82.6, 26.9),
    "lfw-pixels": ("lfw-sets", 68.1, 31.5, 67.4, 30.1),
    "lfw-embeddings": ("lfw-embeddings.npz", 83.1, 67.3, 81.7, 69.9),
}
ALLOWANCES = {"herml": 1.5, "herml-sgm": 1.5, "mean-lda": 3, "mean-cosine": 0.3}


def split_rows(task):
    with real_data(f"splits/{task}.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("task", TASKS)
def test_rank_1_reaches_the_prototypes(task):
    data, *references = TASKS[task]
    results = run(
        "identification",
        real_data(data),
        list(ALLOWANCES),
        splits=real_data(f"splits/{task}.csv"),
        equalize=False if task == "eth80" else None,
    )
    for (method, allowance), reference in zip(ALLOWANCES.items(), references, strict=True):
        assert 100 * measure(results, "rank1", method)["mean"] >= reference - allowance, method


@pytest.mark.parametrize(("task", "target"), [("lfw-far", 73.5), ("wlasl-far", 61.5)])
def test_stills_against_small_faces(task, target):
    results = run(
        "identification",
        real_data(f"{task}.npz"),
        splits=real_data(f"splits/{task}.csv"),
        methods=["herml"],
    )
    assert 100 * measure(results, "rank1")["mean"] >= target


def test_six_training_people_do_no_harm(tmp_path):
    data = real_data("lfw-embeddings.npz")
    loaded, rows = load_sets(data), split_rows("lfw-embeddings")
    person = dict(zip(loaded.keys, loaded.labels, strict=True))
    lines = ["fold,set_id,role"]
    for draw in range(12):
        fold = [row for row in rows if row["fold"] == str(draw % 3 + 1)]
        people = sorted({person[row["set_id"]] for row in fold if row["role"] == "train"})
        kept = np.random.default_rng(draw).choice(people, 6, replace=False)
        lines += [
            f"{draw},{row['set_id']},{row['role']}"
            for row in fold
            if row["role"] != "train" or person[row["set_id"]] in kept
        ]
    (tmp_path / "six.csv").write_text("\n".join(lines))
    results = run("identification", data, ["herml", "mean-cosine"], splits=tmp_path / "six.csv")
    ours, plain = (measure(results, "rank1", method)["mean"] for method in results["methods"])
    print(f"herml {ours:.3f}, mean-cosine {plain:.3f}")
    assert ours >= plain - 0.01


@pytest.mark.parametrize("data", ["pie.npz", "lfw-embeddings.npz"])
def test_pairs_alone_verify_unseen_people_better_than_mean_cosine(data):
    results = run("verification", real_data(data), ["herml", "mean-cosine"], folds=2)
    for name in ("accuracy", "auc", "tar@far=0.01"):
        ours, plain = (measure(results, name, method)["mean"] for method in results["methods"])
        assert ours > plain, name


@pytest.fixture(scope="module")
def half_of_pie():
    """The training sets and probes of half the people, with their labels."""
    loaded = load_sets(real_data("pie.npz"))
    people = sorted(set(loaded.labels))[::2]
    rows = [row for row in split_rows("pie-seen") if row["fold"] == "1"]

    def part(role):
        positions = [loaded.keys.index(row["set_id"]) for row in rows if row["role"] == role]
        positions = [p for p in positions if loaded.labels[p] in people]
        return [loaded.sets[p] for p in positions], [loaded.labels[p] for p in positions]

    return part("train"), part("probe")


@pytest.mark.parametrize("tune", [True, False])
def test_one_flat_training_set_costs_the_others_at_most_a_point(tune, half_of_pie):
    (sets, labels), probes = half_of_pie
    clean = HERML(tune=tune).fit(sets, labels).score(*probes)
    for flat in (sets[0][:1], np.zeros((5, 400))):
        model = HERML(tune=tune).fit([*sets, flat], [*labels, labels[0]])
        assert model.score(*probes) >= clean - 0.01


@pytest.mark.parametrize("tune", [True, False])
def test_frozen_clips_are_led_by_their_means_even_beside_a_flat_gallery_set(tune):
    loaded = load_sets(real_data("eth80.npz"), equalize=False)
    sets, labels = [*loaded.sets[::2], loaded.sets[0][:1]], [*loaded.labels[::2], loaded.labels[0]]
    model = HERML(tune=tune, split="set").fit(sets, labels)
    stills = [frames.mean(axis=0, keepdims=True) for frames in loaded.sets[1::2]]
    noise = np.random.default_rng(0).normal(0, 1 / 255, (20, 400))
    still, noisy = (model.predict(probes) for probes in (stills, [s + noise for s in stills]))
    assert np.mean(still == noisy) >= 0.95
    by_means = HERML(tune=tune, split="set").fit([s.mean(axis=0)[None] for s in sets], labels)
    truth = loaded.labels[1::2]
    assert np.mean(still == truth) >= by_means.score(stills, truth) - 0.1
