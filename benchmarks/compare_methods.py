"""Print, as Markdown, every method's rank-1 on the five tasks, with training and probe time.

Usage: python benchmarks/compare_methods.py DATA [METHOD...]
"""

import csv
import sys
import time
from pathlib import Path

from herml_protocols import load_sets, run
from herml_protocols.hookspecs import Sets, Supervision
from herml_protocols.pipeline import Pipeline

TASKS = {
    "eth80": "eth80.npz",
    "pie-seen": "pie.npz",
    "pie-unseen": "pie.npz",
    "lfw-pixels": "lfw-sets",
    "lfw-embeddings": "lfw-embeddings.npz",
}
TIMED = "pie-seen"


def rank_1(data, task, methods):
    results = run(
        "identification",
        data / TASKS[task],
        methods,
        splits=data / f"splits/{task}.csv",
        equalize=False if task == "eth80" else None,
        progress=True,
    )
    return {row["method"]: row["mean"] for row in results["results"] if row["measure"] == "rank1"}


def first_fold(data, role):
    loaded = load_sets(data / TASKS[TIMED])
    with (data / f"splits/{TIMED}.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["fold"], row["role"]) == ("1", role)]
    positions = [loaded.keys.index(row["set_id"]) for row in rows]
    return Sets(loaded.sets[p] for p in positions), [loaded.labels[p] for p in positions]


def times(pipeline, gallery, labels, probes):
    """Seconds from frames to an enrolled gallery, and for each probe from frames to scores."""
    supervision, began = Supervision.from_labels(labels, same_people=True), time.perf_counter()
    prepared, models = pipeline.prepare(gallery, supervision)
    fitted = prepared.fit(models, supervision)
    templates = fitted.enroll(fitted.transform(models))
    trained = time.perf_counter()
    fitted.match(fitted.transform(probes), templates)
    return trained - began, (time.perf_counter() - trained) / len(probes)


def main(data, *methods):
    data = Path(data)
    rates = [rank_1(data, task, methods or ["all", "cdl:learner=pls"]) for task in TASKS]
    (gallery, labels), (probes, _) = first_fold(data, "train"), first_fold(data, "probe")
    print("| Method |", *(f"`{task}` |" for task in TASKS), "Training (s) | A probe (ms) |")
    print("|---" + "|---:" * (len(TASKS) + 2) + "|")
    for method in rates[0]:
        cells = [f"{100 * found[method]:.1f}" if method in found else "" for found in rates]
        training, probe = times(Pipeline.of(method), gallery, labels, probes)
        print(f"| `{method}` | {' | '.join(cells)} | {training:.2f} | {1000 * probe:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
