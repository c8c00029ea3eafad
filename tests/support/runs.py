"""What the tests of runs and reports share."""

import csv
import json
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
from matplotlib.figure import Figure

from herml_plugin._common.gaussian import GaussianModeler


def plots_left_blank():
    """Plots are built, but saved empty: rendering them takes longer than a small run."""
    return patch.object(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture
def blank_plots(request):
    with nullcontext() if "real_plots" in request.fixturenames else plots_left_blank():
        yield


@pytest.fixture
def real_plots():
    """Exempts a test from its module's `blank_plots`."""


@pytest.fixture
def modelled(monkeypatch):
    """For each time that Gaussians were fitted, the number of sets."""
    counts, model = [], GaussianModeler.model

    def counting(modeler, sets, ctx):
        if modeler.statistics != "mean":  # the choice of weights takes only means
            counts.append(len(sets))
        return model(modeler, sets, ctx)

    monkeypatch.setattr(GaussianModeler, "model", counting)
    return counts


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def saved_results(folder):
    return json.loads((folder / "results.json").read_text())


def saved_scores(folder):
    """Of the first fold, in a run of one method."""
    (path,) = folder.glob("scores/*/*-fold1.csv")
    return np.array([float(row["score"]) for row in rows_of(path)])
