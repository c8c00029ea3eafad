"""The files of a report."""

from collections.abc import Iterable

from ..hookspecs import Identification, Plan

PAGE = "report.html"
PLOTS = {"cmc": "CMC", "roc": "ROC", "folds": "Spread over folds", "losses": "Training losses"}
_TABLES = ("results.csv", "results.md", "results.tex", "differences.csv")


def report_files(plots: Iterable[str] = PLOTS) -> list[str]:
    figures = [f"plots/{name}.{suffix}" for name in plots for suffix in ("svg", "pdf")]
    return [PAGE, *(f"tables/{name}" for name in _TABLES), *figures]


def expected_plots(plan: Plan, trains_an_encoder: bool) -> list[str]:
    tests = [test for fold in plan.folds for test in fold.tests.values()]
    curves = {"cmc" if isinstance(test, Identification) else "roc" for test in tests}
    return [*sorted(curves), *["folds"] * (len(plan.folds) > 1), *["losses"] * trains_an_encoder]
