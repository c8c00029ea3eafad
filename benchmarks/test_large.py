"""100,000 sets of 10 x 128, through the commands."""

import numpy as np
import pytest

from herml_protocols import Gallery, Model
from shapes import cost_of, short_sets, write_npz


@pytest.fixture
def data(tiny, tmp_path):
    """Files of 10,000 and of 100,000 sets."""
    sets, labels = short_sets(400 if tiny else 100_000)
    counts = len(sets) // 10, len(sets)
    return [write_npz(tmp_path / f"{n}.npz", sets[:n], labels[:n]) for n in counts]


@pytest.fixture
def judge_growth(note, tiny):
    def judge(small, large):
        growth, cpu_growth = np.divide(large, small)[:2]
        note(small_seconds=small.seconds, small_GB=small.peak_bytes / 1e9, seconds=large.seconds)
        note(GB=large.peak_bytes / 1e9, growth=growth, cpu_growth=cpu_growth)
        assert tiny or max(growth, cpu_growth) <= 12

    return judge


def test_fitting_10_times_the_sets_takes_at_most_12_times_as_long_within_8_gb(
    data, benchmark, judge_growth, note, tmp_path
):
    def fit(path):
        return cost_of("fit", path, "--out", path.with_suffix(".herml"), "--memory", "8GB")

    small, large = fit(data[0]), benchmark.pedantic(fit, (data[1],))
    model = data[1].with_suffix(".herml")
    note(model_MB=model.stat().st_size / 1e6, accuracy=Model.load(model).summary["accuracy"])
    judge_growth(small, large)
    assert large.peak_bytes < 8e9


def test_a_gallery_grows_in_proportion_and_is_cheap_to_change(
    data, benchmark, judge_growth, note, tiny, tmp_path
):
    sets, labels = short_sets(40 if tiny else 1000)
    model, gallery, clip = (
        tmp_path / "model.herml",
        data[1].with_suffix(".gallery"),
        tmp_path / "clip.npy",
    )
    cost_of("fit", write_npz(tmp_path / "training.npz", sets, labels), "--out", model)
    np.save(clip, sets[0][:5])

    def enroll(path):
        return cost_of("enroll", model, path, "--gallery", path.with_suffix(".gallery"))

    small, large = enroll(data[0]), benchmark.pedantic(enroll, (data[1],))
    costs = {
        "identify": cost_of("identify", gallery, clip),
        "list": cost_of("gallery", "list", gallery),
        "add": cost_of("enroll", model, clip, "--gallery", gallery, "--name", "newcomer"),
        "remove": cost_of("gallery", "remove", gallery, "7"),
    }
    note(gallery_GB=gallery.stat().st_size / 1e9, **{n: c.seconds for n, c in costs.items()})
    note(**{f"{name} CPU": cost.cpu_seconds for name, cost in costs.items()})
    people = Gallery.load(gallery).people
    assert ("newcomer" in people, "7" in people) == (True, False)
    judge_growth(small, large)
    identify, listing, add, remove = (np.array(cost[:2]) for cost in costs.values())
    assert tiny or ((remove <= 2 * add).all() and (listing < identify).all())
