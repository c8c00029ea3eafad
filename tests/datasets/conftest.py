import warnings

import pytest

from herml_protocols import HermlWarning, run
from herml_protocols._plugins.registry import Registry
from herml_protocols.hookspecs import SplitRequest
from runs import blank_plots, real_plots  # noqa: F401


@pytest.fixture(autouse=True)
def _stand_ins_are_small(blank_plots):  # noqa: F811
    for message in ("The results are partial", "tar@far", "There (is|are) too"):
        warnings.filterwarnings("ignore", message, HermlWarning)


@pytest.fixture
def plan():
    return lambda spec, data, **asked: (
        Registry.load().choose("protocol", spec).built.plan(data, SplitRequest(**asked))
    )


@pytest.fixture
def run_three():
    """Runs the three methods, and gives the results and every mean of one measure."""

    def run_and_measure(spec, data, measure, **options):
        results = run(spec, data, ["herml", "herml-sgm", "mean-cosine"], **options)
        assert len(results["methods"]) == 3
        return results, [row["mean"] for row in results["results"] if row["measure"] == measure]

    return run_and_measure
