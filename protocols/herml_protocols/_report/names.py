"""The files of a report."""

from collections.abc import Iterable

import numpy as np

from ..hookspecs import Identification, Plan

PAGE = "report.html"
PLOTS = {
    "sweep": "Sweep",
    "cmc": "CMC",
    "tpir": "Open-set identification",
    "roc": "ROC",
    "det": "DET",
    "folds": "Spread over folds",
    "losses": "Training losses",
    "learning": "Learning curves",
}
_TABLES = {
    "results": "csv md tex",
    "differences": "csv",
    "groups": "csv md tex",
    "timings": "csv md tex",
}


def report_files(names: Iterable[str] = (*_TABLES, *PLOTS)) -> list[str]:
    """The page, and the files of these tables and plots."""
    return [PAGE] + [
        f"{'tables' if name in _TABLES else 'plots'}/{name}.{suffix}"
        for name in names
        for suffix in _TABLES.get(name, "svg pdf").split()
    ]


def expected_files(plan: Plan, **others: bool) -> list[str]:
    """`others` says which tables and plots the methods and the flags call for."""
    people, wanted = np.array(plan.dataset.people), {"folds": len(plan.folds) > 1, **others}
    for test in (test for fold in plan.folds for test in fold.tests.values()):
        if not isinstance(test, Identification):
            wanted |= {"roc": True, "det": True}
            continue
        wanted["cmc"] = True
        wanted["tpir"] = (
            wanted.get("tpir") or not np.isin(people[test.probes], people[test.gallery]).all()
        )
    return report_files(["results", "differences", *filter(wanted.get, wanted)])
