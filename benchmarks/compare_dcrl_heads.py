"""Print, as Markdown, what DCRL's losses gain on a small head over a frozen network's features."""

import argparse
import json
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize

from compare_dcrl import print_tables, rank_1_rows, read_folds, write_folds
from compare_methods import TASKS
from herml_plugin._dcrl import losses
from herml_plugin._dcrl.losses import log_vector
from herml_plugin._dcrl.network import FEATURES
from herml_plugin._dcrl.objectives import SetObjective, _links
from herml_plugin._dcrl.standardising import _THRESHOLD, standardised
from herml_plugin._dcrl.training import _person_means
from herml_protocols.hookspecs import Supervision

FROZEN = "No head"
HEADS = ["linear", "residual", "sparse"]
# A still has no covariance, so each scheme is also tried on the second moment.
LOSSES = ["frames", "ge", "sr", "ge-moment", "sr-moment"]
MATCHERS = {
    "Cosine of log C": "mean-cosine:modeler=log-covariance,learner=log-centring,matcher=euclidean",
    "`mean-cosine`": "mean-cosine",
    "`herml`": "herml",
}


class Head(nn.Module):
    """`sparse` is the last layer of DCRL's network. The other two start as the identity."""

    def __init__(self, kind, size):
        super().__init__()
        self.kind = kind
        hidden = [nn.Linear(size, size), nn.ReLU()] if kind == "residual" else []
        self.layers = nn.Sequential(
            *hidden, nn.Linear(size, FEATURES if kind == "sparse" else size)
        )
        if kind != "sparse":
            for values in self.layers[-1].parameters():
                nn.init.zeros_(values)

    def forward(self, frames, training=None):
        """Frames keep their lengths, by which `herml` weighs them."""
        units = normalize(frames)
        responses = self.layers(units)
        if self.kind != "sparse":
            features = units + responses
        elif training is None:
            features = standardised(responses)
        else:
            spread, mean = torch.std_mean(self.layers(normalize(training)), dim=0)
            features = torch.relu((responses - mean) / spread - _THRESHOLD)
        return normalize(features) * frames.norm(dim=1, keepdim=True)


def trained_heads(kind, loss, sets, labels, steps, seed):
    """The head after each of these numbers of steps."""
    torch.manual_seed(seed)
    head, random = Head(kind, sets[0].shape[1]), np.random.default_rng(seed)
    supervision, lengths = Supervision.from_labels(labels), list(map(len, sets))

    def runs_of(features, lengths):
        runs = normalize(features).split(lengths)
        return [torch.cat([run, -run]) for run in runs] if loss.endswith("moment") else runs

    with torch.no_grad():
        features = head(torch.tensor(np.concatenate(sets)))
        starts = [[run.mean(dim=0) for run in normalize(features).split(lengths)]]
        if loss.startswith("sr"):
            starts.append([log_vector(run).float() for run in runs_of(features, lengths)])
    classifiers = [_person_means(each, supervision.people).requires_grad_() for each in starts]
    on_frames = SetObjective(sets, supervision, classifiers, set_weight=0, heat=False)
    adam = torch.optim.AdamW([*head.parameters(), *classifiers], 1e-3, weight_decay=0.05)

    def on_sets(features, batch):
        runs = runs_of(features, batch.lengths)
        vectors = losses.set_vectors(torch.cat(runs), list(map(len, runs)))
        if loss.startswith("sr"):
            return losses.softmax_loss(vectors, classifiers[1], torch.tensor(batch.classes))
        distances, links = losses.squared_distances(vectors), map(torch.tensor, _links(batch))
        return losses.graph_loss(distances, losses.affinities(distances.detach(), *links, False))

    for step in range(1, max(steps) + 1):
        batch = on_frames.draw(random)
        features = head(torch.tensor(batch.frames))
        total = on_frames.loss(features, batch) + (loss != "frames" and on_sets(features, batch))
        adam.zero_grad()
        total.backward()
        adam.step()
        if step in steps:
            yield head


def development_folds(fold, person_of):
    """Three folds of this one's training people. A still, or else a first set, is the gallery's."""
    keys = sorted((k for k, role in fold if role == "train"), key=lambda k: "/still" not in k)
    folds = {}
    for number, held in enumerate(
        Supervision.from_labels(map(person_of.get, keys)).deal_people(3, 0)
    ):
        firsts = {person_of[keys[i]]: keys[i] for i in reversed(held)}
        roles = {keys[i]: "probe" for i in held} | dict.fromkeys(firsts.values(), "gallery")
        folds[str(number + 1)] = [(key, roles.get(key, "train")) for key in keys]
    return folds


def judged(sets_by_fold, folds, person_of, seed):
    """One run, in which each fold has its own copy of the sets."""
    rows = [
        (frame, person_of[key], f"{name}/{key}")
        for name, sets in sets_by_fold.items()
        for key, frames in sets.items()
        for frame in frames
    ]
    renamed = {name: [(f"{name}/{k}", role) for k, role in fold] for name, fold in folds.items()}
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* are exact copies")  # with no head, across folds
        data, splits = Path(folder, "sets.npz"), write_folds(Path(folder, "folds.csv"), renamed)
        features, subjects, keys = zip(*rows, strict=True)
        np.savez(data, features=features, subject=subjects, set_id=keys)
        return rank_1_rows(data, list(MATCHERS.values()), splits=splits, seed=seed)


def measure(given, task, seed, kind=None, loss=None):
    """By the head's name, each matcher's row. They are kept, so that a stopped study goes on."""
    file = given.out / f"{task}-{seed}-{kind}-{loss}-{given.steps}-{given.develop}.json"
    if file.exists():
        return json.loads(file.read_text())
    torch.set_num_threads(1)
    with np.load(given.data / TASKS[task]) as data:
        frames, keys = data["features"].astype(np.float32), data["set_id"].astype(str)
        person_of = dict(zip(keys.tolist(), data["subject"].astype(str).tolist(), strict=True))
    sets = {key: frames[keys == key] for key in person_of}
    folds = read_folds(given.data / f"splits/{task}.csv")
    if given.develop:
        folds = development_folds(folds["1"], person_of)
    encoded = {}
    for name, fold in folds.items():
        if kind is None:
            encoded.setdefault(FROZEN, {})[name] = {key: sets[key] for key, _ in fold}
            continue
        train, labels = zip(
            *((sets[k], person_of[k]) for k, r in fold if r == "train"), strict=True
        )
        heads = trained_heads(kind, loss, train, labels, given.steps, seed)
        for steps, head in zip(sorted(given.steps), heads, strict=True):
            outputs = head(torch.tensor(frames), torch.tensor(np.concatenate(train))).detach()
            features = {key: outputs.numpy()[keys == key] for key, _ in fold}
            encoded.setdefault(f"{kind}, {loss}, {steps} steps", {})[name] = features
    rows = {label: judged(each, folds, person_of, seed) for label, each in encoded.items()}
    file.write_text(json.dumps(rows))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="a folder from which a stopped study goes on")
    tasks = ["lfw-far", "wlasl-far", "lfw-embeddings"]
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--heads", nargs="+", choices=HEADS, default=HEADS)
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=LOSSES)
    parser.add_argument("--steps", nargs="+", type=int, default=[40, 200])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--develop", action="store_true", help="use only fold 1's training people")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)
    trials = [(), *product(given.heads, given.losses)]
    with ProcessPoolExecutor(given.processes, get_context("spawn")) as pool:
        started = {
            task: [
                [pool.submit(measure, given, task, seed, *trial) for trial in trials]
                for seed in range(given.seeds)
            ]
            for task in given.tasks
        }
        for task, seeds in started.items():
            found = [{k: v for each in seed for k, v in each.result().items()} for seed in seeds]
            print_tables(task, MATCHERS, found, [FROZEN])
