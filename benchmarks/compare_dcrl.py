"""Print, as Markdown, the rank-1 of DCRL's networks over some seeds, with paired intervals."""

import argparse
import csv
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from compare_methods import TASKS, print_table
from herml_protocols import run
from herml_protocols._scoring.measures import quantile, standard_error

BASELINE = "Then the loss on frames alone"
NETWORKS = {
    "Pre-trained": "epochs=0",
    BASELINE: "set_weight=0",
    "Then graph embedding": "scheme=ge",
    "Then softmax regression": "scheme=sr",
}
MATCHERS = {
    "Cosine": "dcrl-ge:{}",
    "Log-Euclidean": "dcrl-ge:{},distance=log-euclidean",
    "`herml` on the features": "herml:encoder=dcrl,{}",
}


def read_folds(splits):
    """By the fold's name, its (set id, role) pairs."""
    folds = {}
    with splits.open() as file:
        for row in csv.DictReader(file):
            folds.setdefault(row["fold"], []).append((row["set_id"], row["role"]))
    return folds


def write_folds(splits, folds):
    rows = [(name, *row) for name, fold in folds.items() for row in fold]
    with splits.open("w", newline="") as file:
        csv.writer(file).writerows([("fold", "set_id", "role"), *rows])
    return splits


def rank_1_rows(data, methods, **flags):
    results = run("identification", data, methods, jobs=1, **flags)
    found = {row["method"]: row for row in results["results"] if row["measure"] == "rank1"}
    return [found[method] for method in methods]


def measure(given, task, seed, folds):
    """Each network's rows. Whatever was computed before comes from the cache."""
    splits = write_folds(given.out / f"{task}-{seed}-{'+'.join(folds)}.csv", folds)
    flags = {"splits": splits, "seed": seed, "cache": given.out / "cache"}
    return {
        network: rank_1_rows(
            given.data / TASKS[task],
            [each.format(f"{options},{given.options}") for each in MATCHERS.values()],
            **flags,
        )
        for network, options in NETWORKS.items()
    }


def lead(ours, theirs):
    """The mean difference of each seed's rows, and its 95% margin over both people and seeds."""
    (means, draws), (other_means, other_draws) = (
        (np.array([r["mean"] for r in rows]), np.mean([r["bootstrap"]["draws"] for r in rows], 0))
        for rows in (ours, theirs)
    )
    people, leads = ours[0]["bootstrap"]["people"], means - other_means
    margin = quantile(people) * standard_error(draws - other_draws, people)
    if len(leads) > 1:
        margin = np.hypot(margin, quantile(len(leads)) * leads.std(ddof=1) / np.sqrt(len(leads)))
    return f"{100 * leads.mean():+.1f} +- {100 * margin:.1f}"


def print_tables(task, columns, seeds, baselines):
    """`seeds` holds, for each seed, each network's row for each column."""

    def rows(network):
        return list(zip(*(seed[network] for seed in seeds), strict=True))

    def rate(of_seeds):
        rates = [100 * row["mean"] for row in of_seeds]
        return f"{np.mean(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"

    print_table([f"`{task}`", *columns], [[name, *map(rate, rows(name))] for name in seeds[0]])
    for baseline in baselines:
        others = [name for name in seeds[0] if name != baseline]
        leads = [[name, *map(lead, rows(name), rows(baseline))] for name in others]
        print_table([f"Less: {baseline}", *columns], leads)


def compare(given, pool):
    """Each fold trains in a process of its own; a run of all folds then gathers their scores."""
    folds = {task: read_folds(given.data / f"splits/{task}.csv") for task in given.tasks}
    files = {
        (task, seed): given.out / f"{task}-{seed}-{given.options}.json"
        for seed in range(given.seeds)
        for task in given.tasks
    }
    started = {
        (task, seed): [
            pool.submit(measure, given, task, seed, {k: v}) for k, v in folds[task].items()
        ]
        for (task, seed), file in files.items()
        if not file.exists()
    }
    for (task, seed), parts in started.items():
        for part in parts:
            part.result()
        files[task, seed].write_text(json.dumps(measure(given, task, seed, folds[task])))
    for task in given.tasks:
        seeds = [json.loads(files[task, seed].read_text()) for seed in range(given.seeds)]
        print_tables(task, MATCHERS, seeds, [BASELINE])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="a folder from which a stopped study goes on")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["pie-unseen", "wlasl"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--options", default="device=cpu", help="for every network")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)
    with ProcessPoolExecutor(given.processes, get_context("spawn")) as pool:
        compare(given, pool)
