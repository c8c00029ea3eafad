"""Compare two commits' saved benchmarks, plot all that are saved, and fail on a slowdown."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure


def saved_medians(storage):
    """By commit, oldest first, each benchmark's latest median. Edited checkouts are left out."""
    runs = [json.loads(path.read_text()) for path in storage.rglob("*.json")]
    medians = {}
    for run in sorted(runs, key=lambda run: (run["commit_info"]["time"] or "", run["datetime"])):
        if not run["commit_info"]["dirty"]:
            timed = [each for each in run["benchmarks"] if not each["extra_info"].get("tiny")]
            found = {each["name"]: each["stats"]["median"] for each in timed}
            medians.setdefault(run["commit_info"]["id"], {}).update(found)
    return {commit: found for commit, found in medians.items() if found}


def medians_of(revision, medians):
    command = ["git", "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}"]
    commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    if commit not in medians:
        sys.exit(f"Nothing is saved for {revision}. Check it out, and run the benchmarks.")
    return medians[commit]


def plot(medians, path):
    names = sorted({name for found in medians.values() for name in found})
    figure = Figure((7, 0.8 + 1.3 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for panel, name in zip(panels, names, strict=True):
        seconds = [found.get(name) for found in medians.values()]
        panel.plot(seconds, "o-")
        panel.set_title(name.removeprefix("test_"), fontsize=9, loc="left")
        panel.set(ylabel="seconds", ylim=(0, 1.2 * max(filter(None, seconds))))
    panels[-1].set_xticks(range(len(medians)), [commit[:7] for commit in medians], rotation=45)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="a commit, branch or tag")
    parser.add_argument("new")
    parser.add_argument("--slowdown", type=float, default=15, help="the most allowed, in percent")
    parser.add_argument("--storage", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--plot", type=Path, default=Path(".benchmarks/history.svg"))
    given = parser.parse_args()
    medians = saved_medians(given.storage)
    old, new = medians_of(given.old, medians), medians_of(given.new, medians)
    changes = {name: 100 * (new[name] / old[name] - 1) for name in old if name in new}
    if not changes:
        sys.exit("The two commits have no saved benchmark in common.")
    for name, change in changes.items():
        print(f"{old[name]:9.3g} s {new[name]:9.3g} s {change:+6.0f}%  {name}")
    plot(medians, given.plot)
    print(f"Plotted in {given.plot}")
    if slower := [name for name, change in changes.items() if change > given.slowdown]:
        sys.exit(f"Over {given.slowdown:g}% slower: {', '.join(slower)}")


if __name__ == "__main__":
    main()
