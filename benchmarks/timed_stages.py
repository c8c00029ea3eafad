"""The `herml` command, which also saves the clock and CPU seconds of each method's own work.

Usage: python timed_stages.py FILE.npy ARGUMENT...
"""

import sys
import time

import numpy as np

from herml_protocols._api.running import Comparison
from herml_protocols._cli.app import main
from herml_protocols._evaluation.experiment import Experiment


def timed(function, record):
    def call(*arguments):
        began = np.array([time.perf_counter(), time.process_time()])
        result = function(*arguments)
        record([time.perf_counter(), time.process_time()] - began)
        return result

    return call


if __name__ == "__main__":
    shared, whole = {}, []
    # Where folds choose different modelers, only the first one's models count as shared.
    Experiment._shared_models = timed(
        Experiment._shared_models, lambda cost: shared.setdefault(len(whole), cost)
    )
    Comparison._add = timed(Comparison._add, whole.append)
    try:
        main(sys.argv[2:])
    finally:
        np.save(sys.argv[1], np.subtract(whole, [*shared.values()]))
