"""What `results.json` holds, in the notation of `misfit`."""

from typing import Any

from .._runtime.shapes import NUMBER

_RATE = {"method": str, "experiment": str, "measure": str, "mean": NUMBER}
_SPREAD = {"std": (NUMBER, None), "sem": (NUMBER, None), "folds": [NUMBER]}
_OPTIONAL = {
    "pooled?": NUMBER,
    "jackknife?": [NUMBER],
    "lower_is_better?": bool,
    "interval?": [NUMBER],
    "bootstrap?": {"people": int, "draws": [NUMBER]},
}
_GROUP = {
    **dict.fromkeys(("experiment", "column", "group", "measure"), str),
    **dict.fromkeys(("rate", "errors", "trials"), NUMBER),
}
_SIZE = dict.fromkeys(("sets", "people", "frames"), int)
_PART = {"name": str, "options": dict}
_SET = {"role": str, "key": (str, int), "person": object, "score": (NUMBER, None)}
_METHOD = {
    **dict.fromkeys(("encoder?", "modeler", "learner?", "matcher"), _PART),
    "seconds": {str: NUMBER},
    "folds": [{"fold": object, "chosen": object, "seconds": {str: NUMBER}}],
    "curves": [{"experiment": str, "kind": str, "x": [NUMBER], "y": [NUMBER]}],
    "mistakes": [{"kind": str, "fold": object, "experiment": str, "sets": [_SET]}],
    "score_files": [str],
    "groups?": [_GROUP],
    "sweep?": dict.fromkeys(("method", "key", "value"), str),
    "timing?": dict.fromkeys(("training", "enrolling", "probe"), NUMBER),
}
RESULTS_SHAPE = {
    "format": int,
    "results": [{**_RATE, **_SPREAD, **_OPTIONAL}],
    "partial": bool,
    "failed": {str: str},
    "skipped": {str: str},
    "protocol": {**_PART, "about": str},
    "data": {
        **dict.fromkeys(("path", "name?", "digest", "folds_digest"), str),
        **_SIZE,
        "training?": _SIZE,
        **dict.fromkeys(("missing", "unreadable_sets", "leaked_sets?", "copied_sets?"), list),
    },
    "options": {"folds": int, "features": (str, None)},
    "seed": int,
    "versions": dict,
    "published": ({"source": str, "results": [_RATE]}, None),
    "methods": {str: _METHOD},
}


def contradiction(results: dict[str, Any]) -> str | None:
    """What is amiss in results that have the right shape."""
    rows, methods = results["results"], results["methods"]
    if not rows or {row["method"] for row in rows} != set(methods):
        return "/results and /methods must hold the same methods, and at least one"
    if not all(each["folds"] for each in (*rows, *methods.values())):
        return "a list of folds is empty"
    if any((row["std"] is None) != (row["sem"] is None) for row in rows):
        return "a row has only one of std and sem"
    if any(len(row.get("interval", "ab")) != 2 for row in rows):
        return "an interval lacks its two ends"
    groups = (row for each in methods.values() for row in each.get("groups", ()))
    if not all(0 <= row["errors"] <= row["trials"] > 0 for row in groups):
        return "a group's errors do not lie between 0 and its trials"
    if any(len(c["x"]) != len(c["y"]) for each in methods.values() for c in each["curves"]):
        return "a curve's x and y differ in length"
    return None
