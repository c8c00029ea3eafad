"""The base class of measures."""

from collections.abc import Mapping

from .arrays import Array, Flags, Floats


class Measure:
    """Turns one test's scores into rates from 0 to 1, each under its name in the results.

    A score of minus infinity marks a comparison that could not be made. A measure gives nothing
    for a kind of test that it does not judge, or where there is too little data.
    """

    lower_is_better: bool = False
    """Whether its rates count errors, so that tables mark the lowest as the best."""

    def of_identification(
        self, scores: Floats, probe_people: Array, gallery_people: Array
    ) -> Mapping[str, float]:
        """`scores` is (probes, gallery sets). People are numbers, and all probes' are enrolled."""
        return {}

    def of_verification(
        self, scores: Floats, same: Flags, threshold: float | None
    ) -> Mapping[str, float]:
        """One score for each pair, in any order. Both kinds of pair occur.

        `threshold` was set on the training part. It is None where the test has no accuracy.
        """
        return {}
