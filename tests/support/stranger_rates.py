"""The shares of strangers and of enrolled people that a gallery names, on real faces.

Run it to print the table of docs/measurements.md.
"""

import csv
import warnings
from functools import cache
from pathlib import Path

import numpy as np

from herml_protocols import Gallery, Model, load_sets
from portraits import real_network
from synthetic import real_data


@cache
def by_person(name):
    """Each person's sets. A still, where there is one, comes first."""
    loaded, people = load_sets(real_data(name)), {}
    for key, person, frames in zip(loaded.keys, loaded.labels, loaded.sets, strict=True):
        people.setdefault(person, []).insert(0 if key.endswith("/still") else 10**9, frames)
    return people


@cache
def fitted(task, fold="1"):
    """`herml` on the fold's training people, and the other people's sets."""
    loaded, training = load_sets(real_data(f"{task}.npz")), {}
    with real_data(f"splits/{task}.csv").open() as file:
        keys = {
            r["set_id"] for r in csv.DictReader(file) if (r["fold"], r["role"]) == (fold, "train")
        }
    for key, person, frames in zip(loaded.keys, loaded.labels, loaded.sets, strict=True):
        if key in keys:
            training.setdefault(person, []).append(frames)
    others = {p: sets for p, sets in by_person(f"{task}.npz").items() if p not in training}
    return Model.fit(training), others


def shares(people, count, draws, *, model=None, far=None, most=600, with_strangers=False, **flags):
    """In percent: the strangers who are named, and the enrolled people who are named rightly.

    Each draw enrols the first clip of `count` people, and probes with up to `most` other clips of
    each kind. `with_strangers`, half of the other people calibrate, and are not probes.
    """
    wrong, right = [], []
    for seed in range(1000, 1000 + draws):
        random = np.random.default_rng(seed)
        several = [person for person, clips in people.items() if len(clips) > 1]
        known = dict.fromkeys(random.permutation(several)[:count].tolist())
        others = [person for person in random.permutation(list(people)) if person not in known]
        half = len(others) // 2 if with_strangers else 0
        calibrating = {person: people[person][1:] for person in others[:half]}
        gallery = Gallery(model, **flags)
        gallery.enroll({p: people[p][:1] for p in known}, strangers=calibrating or None)
        for names, found in ((others[half:], wrong), (known, right)):
            # A stranger's first clip is a probe only if it is their only one.
            clips = [(p, clip) for p in names for clip in people[p][1:] or people[p]]
            clips = [clips[n] for n in random.permutation(len(clips))[:most]]
            rows = gallery.identify([clip for _, clip in clips], far)
            given = [row["subject"] for row in rows]
            if names is known:
                found += [name == person for name, (person, _) in zip(given, clips, strict=True)]
            else:
                found += [name is not None for name in given]
    return 100 * np.mean(wrong), 100 * np.mean(right)


@cache
def signers(encoder, fps=10):
    """WLASL's people: one face of the first video as a photo, and the other videos, as vectors."""
    detector = f"auto:best_frames=5,fps={fps}"
    loaded = load_sets(real_data("videos/wlasl"), encoder=encoder, detector=detector)
    people = {}
    for person, frames in zip(loaded.labels, loaded.sets, strict=True):
        own = people.setdefault(person, [])
        own.append(frames if own else frames[:1])
    return people


def table():
    lfw, small = by_person("lfw-mobilefacenet.npz"), by_person("lfw-embeddings.npz")
    for count, draws in ((10, 20), (100, 5), (1000, 3)):
        yield "lfw-mobilefacenet", count, shares(lfw, count, draws, most=3000)
    for count in (10, 79):
        yield "lfw-embeddings", count, shares(small, count, 20)
    for encoder in (real_network(), "dlib"):
        for count in (1, 3, 10):
            yield (
                f"WLASL, {Path(encoder).name[:13]}",
                count,
                shares(signers(encoder), count, 40, encoder=encoder),
            )
    for count in (3, 10):
        rates = shares(signers(real_network()), count, 40, far=0.05, encoder=real_network())
        yield "WLASL, --far 0.05", count, rates
    for task, counts in (("lfw-far", (10, 100)), ("wlasl-far", (3, 12))):
        model, people = fitted(task)
        for count in counts:
            yield f"{task}, herml", count, shares(people, count, 10, model=model)
        rates = shares(people, counts[0], 10, model=model, with_strangers=True)
        yield f"{task}, herml, --strangers", counts[0], rates


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for data, count, (wrong, right) in table():
        print(f"| {data} | {count:,} | {wrong:.1f} | {right:.1f} |", flush=True)
