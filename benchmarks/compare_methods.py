"""Print, as Markdown, every method's rank-1 on the five tasks, with training and probe time.

Usage: python benchmarks/compare_methods.py DATA [METHOD...]
"""

import sys
from pathlib import Path

from herml_protocols import run

TASKS = {
    "eth80": "eth80.npz",
    "pie-seen": "pie.npz",
    "pie-unseen": "pie.npz",
    "lfw-pixels": "lfw-sets",
    "lfw-embeddings": "lfw-embeddings.npz",
}
TIMED = "pie-seen"


def results_of(data, task, methods):
    return run(
        "identification",
        data / TASKS[task],
        methods,
        splits=data / f"splits/{task}.csv",
        equalize=False if task == "eth80" else None,
        timing=task == TIMED,
        progress=True,
    )


def rank_1(results, method):
    rows = (r for r in results["results"] if (r["method"], r["measure"]) == (method, "rank1"))
    return "".join(f"{100 * row['mean']:.1f}" for row in rows)


def main(data, *methods):
    runs = {
        task: results_of(Path(data), task, methods or ["all", "cdl:learner=pls"]) for task in TASKS
    }
    print("| Method |", *(f"`{task}` |" for task in TASKS), "Training (s) | A probe (ms) |")
    print("|---" + "|---:" * (len(TASKS) + 2) + "|")
    for method, details in runs[TIMED]["methods"].items():
        cells, times = [rank_1(each, method) for each in runs.values()], details["timing"]
        cells += [f"{times['training']:.2f}", f"{1000 * times['probe']:.2f}"]
        print(f"| `{method}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
