"""scikit-learn's estimator checks on HERML. As a script, it runs them without pytest."""

import warnings
from unittest import SkipTest

import numpy as np
from sklearn.utils import estimator_checks

from herml_plugin import HERML
from herml_protocols import HermlError

# In each of these HERML refuses the input, as the check demands, but in its own words.
EXEMPT = {
    "check_classifiers_one_label": "It speaks of people, not of classes.",
    "check_fit2d_1sample": "It speaks of sets, not of samples.",
    "check_classifiers_regression_target": "A float is a label, so each set is its own person.",
    "check_complex_data": "It names the set and its type.",
    "check_dtype_object": "A set must have a numeric type; objects are not converted.",
    "check_estimator_sparse_array": "A sparse row is no set.",
    "check_estimator_sparse_matrix": "A sparse row is no set.",
    "check_estimator_sparse_tag": "A sparse row is no set.",
    "check_estimators_empty_data_messages": "It names the empty set.",
    "check_fit2d_predict1d": "The advice to reshape into 2-d would be wrong for sets.",
    "check_n_features_in_after_fitting": "It counts the values of a frame, not the columns of X.",
}


def as_sets(rows):
    """Each row as a set of one frame. Anything else goes on to HERML's own validation."""
    array = np.asarray(rows)
    return array[:, None] if array.ndim == 2 else rows


class OnRows(HERML):
    """The checks give 2-d data, and skip an estimator that takes sets.

    They also want `fit`'s second parameter to be called y, which in HERML is a keyword beside it.
    """

    def fit(self, X, y=None):
        return super().fit(as_sets(X), y)

    def _embed(self, sets):
        return super()._embed(as_sets(sets))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags

    def _more_tags(self):
        return {"X_types": ["2darray"]}


def unexplained_failures():
    estimator, failed = OnRows(n_jobs=1, max_sweeps=2), {}
    if hasattr(estimator_checks, "estimator_checks_generator"):
        checks = estimator_checks.estimator_checks_generator(estimator)
    else:  # scikit-learn 1.5
        checks = estimator_checks.check_estimator(estimator, generate_only=True)
    for instance, check in checks:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                check(instance)
        except SkipTest:  # it needs a library that is not installed
            continue
        except Exception as error:
            reasons = error, error.__cause__, error.__context__
            refused = any(isinstance(reason, HermlError) for reason in reasons)
            if not (refused and check.func.__name__ in EXEMPT):
                failed[check.func.__name__] = error
    return failed


if __name__ == "__main__":
    assert not (failed := unexplained_failures()), failed
