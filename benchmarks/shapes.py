"""Seeded features in the real datasets' shapes, and the command run on them."""

import json
import subprocess
import sys
import time

import numpy as np

_LOOKS, _SCENES = 40, 20
# A child's peak starts at its parent's size, so a small process stands between.
_LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Faces:
    """People differ in their mean and in how it varies; scenes and noise hide much of that."""

    def __init__(self, frames, dimension):
        self._random = np.random.default_rng(0)
        self._frames, self._dimension = frames, dimension
        self._axes = self._random.normal(size=(_LOOKS + _SCENES, dimension))

    def draw(self, person):
        own, random = np.random.default_rng(person), self._random
        look, motion = own.normal(size=_LOOKS), own.normal(size=(3, _LOOKS))
        looks = (
            look + random.normal(0, 0.7, _LOOKS) + random.normal(0, 0.5, (self._frames, 3)) @ motion
        )
        scenes = random.normal(0, 2, _SCENES) + random.normal(size=(self._frames, _SCENES))
        noise = random.standard_normal((self._frames, self._dimension), dtype=np.float32)
        return (0.5 + 0.01 * np.hstack([looks, scenes]) @ self._axes + 0.03 * noise).astype("f4")

    def write(self, folder, people_by_key):
        for key, person in people_by_key.items():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{key}.npy", self.draw(person))


def _write_rows(path, rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def write_cox(root, tiny):
    """3,000 sets of 100 x 1,280, in ten trials of 300 and 700 people."""
    count, trials, faces = (30, 1, Faces(10, 32)) if tiny else (1000, 10, Faces(100, 1280))
    ids = [f"20110318{number:04}" for number in range(1, count + 1)]
    faces.write(root / "features", {f"cam{c}/{each}": int(each) for c in "123" for each in ids})
    orders = [np.random.default_rng(trial).permutation(count) + 1 for trial in range(trials)]
    _write_rows(root / "sub_id_list.csv", enumerate(ids, 1))
    _write_rows(root / "train_sub_list.csv", [order[: 3 * count // 10] for order in orders])
    _write_rows(root / "test_sub_list.csv", [order[3 * count // 10 :] for order in orders])


def write_ytf(root, tiny):
    """3,226 sets of 181 x 960, in ten folds of 250 pairs of each kind."""
    count, folds, pairs, faces = (
        (90, 3, 25, Faces(10, 32)) if tiny else (3226, 10, 250, Faces(181, 960))
    )
    rows = []
    for fold, sets in enumerate(np.array_split(np.arange(count), folds), 1):
        people, size = 1000 * fold + np.arange(len(sets)) // 3, len(sets)
        keys = [f"Person_{person}/{number % 3}" for number, person in enumerate(people)]
        faces.write(root / "features", dict(zip(keys, people, strict=True)))
        mates = np.argwhere(np.triu(people[:, None] == people, 1))
        listed = [(*pair, 1) for pair in np.random.default_rng(fold).permutation(mates)[:pairs]]
        listed += [(k, (k + size // 2 - 1) % size, 0) for k in range(pairs)]
        rows += [(fold, n, keys[a], keys[b], same) for n, (a, b, same) in enumerate(listed, 1)]
    _write_rows(root / "splits.txt", rows)


def run_command(out, *arguments):
    """`herml run` in a process of its own: its results, its seconds and its peak resident bytes."""
    command = [sys.executable, "-m", "herml_protocols", "run", *arguments, "--out", out]
    began = time.perf_counter()
    launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    printed = subprocess.run(launch, stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - began
    peak = int(printed.split()[-1]) * (1 if sys.platform == "darwin" else 1024)
    return json.loads((out / "results.json").read_text()), seconds, peak
