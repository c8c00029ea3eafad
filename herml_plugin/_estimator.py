"""HERML as a scikit-learn estimator."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted, column_or_1d

from herml_protocols.hookspecs import (
    Array,
    Floats,
    HermlError,
    LocalContext,
    Option,
    Part,
    SetModels,
    Sets,
    Supervision,
    Variant,
)
from herml_protocols.pipeline import Pipeline

from ._common.catalogue import EUCLIDEAN, MIXTURE, PRODUCT
from ._common.learning import require_both_kinds
from ._herml.catalogue import FUSION, LOGDET, WEIGHTINGS


class HERML(ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Hybrid Euclidean-and-Riemannian metric learning on image sets (Huang et al., 2015).

    A set is an (n_frames, d) array, and `sets` is a sequence of them, of any lengths. uint8 is
    divided by 255. scikit-learn's `X` is `sets` or `probes`, and its `y` is `labels`.

    `weighting` and the numbers of the method take candidates, as in `gamma="1+10"`. The best is
    chosen on inner folds.

    Args:
        tune: Choose the bounds and weights on inner folds, as the method `herml` does. False is
            the paper's setting: `herml-sgm`, or `herml-gmm` with several components.
        max_components: The most Gaussians in a set's mixture.
        statistics: "all", or some of "mean", "covariance" and "gaussian", joined by + in order.
        ridge: Added to each covariance's diagonal, times its trace.
        precision: As in `set_kernels`.
        split: With `tune`, what the inner folds hold out. "set" suits probes of the training
            people, and "person" suits new people. "auto" is "person" from 6 people up.
        zeta: Without `tune`, the margin, in deviations of the starting distances.
        prior: Without `tune`, B0: "inverse" for K^-1, or "identity".
        gamma, max_sweeps, tol: As in `learn_metric`.
        random_state: Seeds the constraints and the inner folds.
        n_jobs: Threads; None or -1 for all cores. Results do not depend on it.
        landmarks: How many training sets the kernels are taken against. "all" is exact, and "auto"
            is all up to 4,000 sets and 1,000 above. The default is "auto" with `tune`, else "all".
        early_stop: With `tune`, stop after 3 sweeps and, over 600 sets, search for the bound
            more briefly. Changing `max_sweeps` or `tol` also turns it off.
        device: As in `set_kernels`. A fitted model can be given another with `set_params`.
        weighting: How much each frame counts: "equal", "media", or a power of its length or
            quality, as in "length3" or "quality1". The default is that of the method `herml`
            with `tune`, else "equal".

    Attributes:
        classes_: The distinct labels; only after `fit`.
        chosen_: What was chosen on the training sets, such as the weights.
        n_features_in_: d.

    >>> rng = np.random.default_rng(0)
    >>> faces = {"Ann": rng.normal(size=8), "Bo": rng.normal(size=8)}
    >>> labels = ["Ann", "Bo"] * 3
    >>> sets = [rng.normal(faces[name], 0.3, size=(20, 8)) for name in labels]
    >>> HERML().fit(sets, labels).predict([rng.normal(faces["Bo"], 0.3, size=(5, 8))]).tolist()
    ['Bo']
    """

    # Other names for X and y, which scikit-learn would take for metadata.
    __metadata_request__fit: ClassVar = {"sets": UNUSED, "labels": UNUSED}
    __metadata_request__predict: ClassVar = {"probes": UNUSED}
    __metadata_request__transform: ClassVar = {"sets": UNUSED}

    def __init__(
        self,
        *,
        tune: bool = True,
        max_components: int = 1,
        statistics: str = "all",
        ridge: float = 1e-3,
        precision: str = "float64",
        split: str = "auto",
        zeta: float = 1.0,
        prior: str = "inverse",
        gamma: float = 1.0,
        max_sweeps: int = 30,
        tol: float = 1e-3,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        landmarks: int | str | None = None,
        early_stop: bool = True,
        device: str = "cpu",
        weighting: str | None = None,
    ) -> None:
        self.tune = tune
        self.max_components = max_components
        self.statistics = statistics
        self.ridge = ridge
        self.precision = precision
        self.split = split
        self.zeta = zeta
        self.prior = prior
        self.gamma = gamma
        self.max_sweeps = max_sweeps
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.landmarks = landmarks
        self.early_stop = early_stop
        self.device = device
        self.weighting = weighting

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _more_tags(self) -> dict[str, Any]:  # scikit-learn 1.5
        return {"X_types": ["3darray"]}

    def fit(
        self,
        sets: Iterable[ArrayLike] | None = None,
        labels: Iterable[Any] | None = None,
        *,
        X: Iterable[ArrayLike] | None = None,
        y: Iterable[Any] | None = None,
    ) -> Self:
        """Learn from one label for each set."""
        sets = Sets(_either(X=X, sets=sets))
        labels = _checked_labels(_either(y=y, labels=labels), len(sets))
        self._fit(sets, Supervision.from_labels(labels), labels)
        distinct = list(dict.fromkeys(labels))
        comparable = len(set(map(type, distinct))) == 1
        self.classes_ = np.array(sorted(distinct) if comparable else distinct, dtype=labels.dtype)
        return self

    def fit_pairs(self, sets: Iterable[ArrayLike], pairs: ArrayLike, same: ArrayLike) -> Self:
        """Learn from (P, 2) positions in `sets`, and whether each pair shows one person.

        Sets that are in no pair play no part, so `sets` may hold the test sets too.
        """
        sets = Sets(sets)
        supervision = Supervision.from_pairs(len(sets), pairs, same)
        require_both_kinds(supervision)
        paired = np.unique(supervision.as_pairs()[0])
        self._fit(sets.take(paired), supervision.take(paired), None)
        if hasattr(self, "classes_"):
            del self.classes_
        return self

    def predict(
        self, probes: Iterable[ArrayLike] | None = None, *, X: Iterable[ArrayLike] | None = None
    ) -> Array:
        """The label of the training set nearest to each probe."""
        check_is_fitted(self)
        if self._labels is None:
            raise HermlError(
                "predict needs labels, and this model was fitted on pairs. Use similarity or "
                "score_pairs, or call fit."
            )
        if "landmarks" in self.chosen_:  # not every learner can then enrol its training sets
            self._pipeline().check(Supervision.from_labels(self._labels, same_people=True))
        scores = self._pipeline().match(self._embed(_either(X=X, probes=probes)), self._templates)
        nearest: Array = self._labels[scores.argmax(axis=1)]
        return nearest

    def transform(self, sets: Iterable[ArrayLike]) -> Floats:
        """(N, D) vectors whose Euclidean distance ranks as `similarity` does.

        The exception is a set with no spread, such as a still. `similarity` compares that by the
        means alone, which no one vector can do.
        """
        vectors: Floats = self._embed(sets).floats("vector")
        return vectors

    def similarity(
        self, sets: Iterable[ArrayLike], other: Iterable[ArrayLike] | None = None
    ) -> Floats:
        """(N, M) scores against `other` (by default, `sets`). Higher is more alike."""
        return self._pipeline().score(
            self._checked(sets), None if other is None else self._checked(other)
        )

    def score_pairs(self, sets: Iterable[ArrayLike], pairs: ArrayLike) -> Floats:
        """The similarity of each of the (P, 2) pairs of positions in `sets`."""
        return self._pipeline().score(self._checked(sets), pairs=pairs)

    def _fit(self, sets: Sets, supervision: Supervision, labels: Array | None) -> None:
        tune = Option("tune", True, "").parse(self.tune)
        weighting = (WEIGHTINGS if tune else "equal") if self.weighting is None else self.weighting
        learner, idle = (FUSION, LOGDET) if tune else (LOGDET, FUSION)
        idle.tunable().create(**self._options(idle))  # a wrong value is refused even if unused
        variants = Variant.grid(
            "HERML",
            modeler=(MIXTURE, self._options(MIXTURE) | {"weighting": weighting}),
            learner=(learner, self._options(learner)),
            matcher=(PRODUCT if tune else EUCLIDEAN, {}),
        )
        ctx = self._context(self._seed())
        unfitted = Pipeline(**variants[0].parts(), variants=variants, ctx=ctx)
        pipeline, models = unfitted.prepare(sets, supervision)
        pipeline = pipeline.fit(models, supervision)
        embedded = pipeline.transform(models)
        self._templates, self._labels = pipeline.enroll(embedded), labels
        self._n_features_out = embedded.field("vector").shape[1]
        # Restoring lets go of the training kernels.
        self._fitted = replace(unfitted.restore(pipeline.state()), ctx=None)
        self.chosen_ = dict(pipeline.chosen or {})
        self.n_features_in_, self._has_uint8 = sets.dimension, sets.has_uint8

    def _pipeline(self) -> Pipeline:
        check_is_fitted(self)
        return replace(self._fitted, ctx=self._context())

    def _embed(self, sets: Iterable[ArrayLike]) -> SetModels:
        return self._pipeline().transform(self._checked(sets))

    def _checked(self, sets: Iterable[ArrayLike]) -> Sets:
        sets = Sets(sets)
        if sets.dimension != self.n_features_in_:
            raise HermlError(
                f"Set 0 has {sets.dimension} values a frame, but HERML was fitted on "
                f"{self.n_features_in_}."
            )
        if self._has_uint8:
            sets.refuse_unscaled("the training sets were")
        return sets

    def _options(self, part: Part[Any]) -> dict[str, Any]:
        values = {option.name: getattr(self, option.name) for option in part.options}
        if self.landmarks is None:
            values.pop("landmarks", None)
        return values

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _context(self, seed: int = 0) -> LocalContext:
        jobs = self.n_jobs
        if jobs is not None and jobs < 0:
            jobs = max(1, LocalContext().jobs + 1 + jobs)
        return LocalContext(jobs=jobs, seed=seed, device=self.device)


def _taking_sets(transform: Callable[..., Any]) -> Callable[..., Any]:
    """scikit-learn wraps `transform` for `set_output`, and its wrapper knows only the name X."""

    @wraps(transform)
    def by_either_name(self: HERML, sets: Any = None, *, X: Any = None) -> Any:
        return transform(self, _either(X=X, sets=sets))

    return by_either_name


HERML.transform = _taking_sets(HERML.transform)  # type: ignore[method-assign]


def _either(**spellings: Any) -> Any:
    """The value of an argument that has two names."""
    first, second = spellings
    given = [value for value in spellings.values() if value is not None]
    if len(given) == 2:
        raise TypeError(f"Give {first} or {second}, not both.")
    return given[0] if given else None


def _checked_labels(labels: Any, n_sets: int) -> Array:
    if labels is None:
        raise HermlError("HERML requires y to be passed, but the target y is None. Give labels.")
    if isinstance(labels, Iterator):
        labels = list(labels)
    shape = np.array(labels, dtype=object).shape
    if shape == (n_sets, 1):
        labels = column_or_1d(labels, warn=True)
    elif not isinstance(labels, Iterable):
        labels = np.asarray(labels)
    if shape not in ((n_sets,), (n_sets, 1)):
        raise HermlError(f"Give one label for each of the {n_sets} sets, not shape {shape}.")
    for position, label in enumerate(labels):
        if not isinstance(label, Hashable) or label is None or label != label:
            raise HermlError(f"Set {position} has no usable label: it is {label}.")
    # NumPy would turn a mix of numbers and text into text.
    return np.array(labels, dtype=object if len(set(map(type, labels))) > 1 else None)
