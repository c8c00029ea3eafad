"""What a fit on one photo a person gains on distant faces, and what it costs on clear ones."""

from pathlib import Path

import numpy as np
import pytest

from herml_protocols import Gallery, Model
from portraits import real_network
from synthetic import real_data

pytestmark = pytest.mark.filterwarnings("ignore::herml_protocols.hookspecs.HermlWarning")


def rates(gallery, probes):
    """In percent. A probe is named for its person, and one with no face counts as missed."""
    best = dict.fromkeys(probes, (-np.inf, ""))
    for row in gallery.identify(probes, threshold=-1):
        if row["track"] == 1:  # the most prominent face
            best[Path(row["clip"])] = row["score"], row["subject"]
    scores, names = map(np.array, zip(*best.values(), strict=True))
    people = np.array([probe.stem.partition("-")[0] for probe in probes])
    is_known, is_right = np.isin(people, list(gallery.people)), names == people
    passes, is_named = scores > np.quantile(scores[~is_known], 0.95), scores >= gallery.threshold()
    shares = {
        "rank1": is_right[is_known],
        "tpir": (is_right & passes)[is_known],
        "known_named": (is_right & is_named)[is_known],
        "strangers_named": is_named[~is_known],
    }
    return {name: 100 * each.mean() for name, each in shares.items()}


@pytest.mark.parametrize("seed", [None, 0, 1, 2], ids=["no-model", "seed0", "seed1", "seed2"])
def test_distant_faces_are_named_from_photos(seed, benchmark, tiny, note, monkeypatch):
    if tiny and seed != 0:
        pytest.skip("one fit is enough at a tiny size")
    monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))
    folder, network = real_data("lfw-distant"), {"encoder": real_network()}
    photos = {p.stem: p for p in sorted((folder / "photos").iterdir())[: 15 if tiny else None]}

    def enrolled():
        if seed is None:
            gallery = Gallery(**network)
        else:
            gallery = Gallery(Model.fit(photos, seed=seed, **network))
        gallery.enroll(photos)
        return gallery

    gallery, found = benchmark.pedantic(enrolled), {}
    for kind in ("far", "near"):
        found[kind] = rates(gallery, sorted((folder / kind).iterdir())[:: 60 if tiny else 1])
        note(**{f"{kind}_{name}": value for name, value in found[kind].items()})
    if seed == 0 and not tiny:
        assert found["far"]["rank1"] >= 66
        assert found["far"]["tpir"] >= 43
        assert found["near"]["rank1"] >= 97
