"""The hooks and their contracts: all that a plugin imports from the host.

Data flows one way::

    frames -> encoder -> set modeler -> metric learner -> matcher -> scores

A plugin is a module in the entry-point group `herml` whose functions are marked `@hookimpl`.
The host calls each hook once at start-up, in every plugin, and pools the answers: order means
nothing, and `None` means "nothing to offer". Of two plugins that offer the same name, the first
loaded keeps it, and the host warns. A hook should import nothing heavy; see `Part.factory`.

Parts keep only their options. They may be called from several threads at once, draw randomness
from `ctx.seed`, and raise `HermlError` on bad input. A contract grows only by optional members.

A modeler or learner may have a method `require_room(frame_counts, dimension, ctx)`, which calls
`require_memory`. The host calls it before any frame is read, with all sets or the training sets.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import pluggy

from ._contracts.arrays import Array, Flags, Floats, Indices, State
from ._contracts.context import Context, LocalContext, require_memory
from ._contracts.declarations import Method, Option, Part
from ._contracts.errors import HermlError, HermlWarning, UnsuitedError, warn
from ._contracts.plans import Dataset, Fold, Identification, Plan, SplitRequest, Verification
from ._contracts.ragged import Ragged
from ._contracts.set_models import Kernels, SetModels
from ._contracts.sets import Sets
from ._contracts.supervision import Supervision, check_pairs
from ._runtime.blas_limit import single_threaded_blas
from ._runtime.extras import require_extra
from ._runtime.spool import Spool, in_waves

__all__ = [
    "Array",
    "Context",
    "Dataset",
    "Encoder",
    "EvaluationProtocol",
    "Flags",
    "Floats",
    "Fold",
    "HermlError",
    "HermlWarning",
    "Identification",
    "Indices",
    "Kernels",
    "LocalContext",
    "Matcher",
    "Method",
    "Metric",
    "MetricLearner",
    "Option",
    "Part",
    "Plan",
    "Ragged",
    "SelfTuningLearner",
    "SetModeler",
    "SetModels",
    "Sets",
    "SplitRequest",
    "Spool",
    "State",
    "Supervision",
    "TrainableEncoder",
    "UnsuitedError",
    "Verification",
    "check_pairs",
    "hookimpl",
    "in_waves",
    "require_extra",
    "require_memory",
    "single_threaded_blas",
    "warn",
]

hookimpl = pluggy.HookimplMarker("herml")
_hookspec = pluggy.HookspecMarker("herml")


class Encoder(Protocol):
    """Turns frames into vectors. Sets that are vectors already pass it by.

    An encoder that loads weights gives a digest of them as an attribute `fingerprint`, so that
    caches and stored models notice when they change.

    A pretrained network says which part of a picture it was trained on, in an attribute `crop`:

    any      whatever the detector cuts; the default
    aligned  the five-point warp of ArcFace and most face networks; the default detector is YuNet
    loose    the face with 0.3 of its side added all round, for an encoder that aligns by itself
    """

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) that the host resizes frames to."""

    @property
    def colour(self) -> bool:
        """Whether frames come as RGB, (n, height, width, 3), or as grey, (n, height, width)."""

    def encode(self, frames: Array, ctx: Context) -> Array:
        """One set's uint8 frames as (n, dimension) vectors."""


@runtime_checkable
class TrainableEncoder(Encoder, Protocol):
    """An encoder that the host fits on each fold's training part before it encodes anything.

    In its state, `losses` (a list for each curve's name) is plotted, and `chosen` is recorded. It
    may have `check(supervision)`, as a learner may; `to_onnx()`, which gives the bytes that
    `herml export` writes; and `inputs_digest`, a digest of any other files that it learns from.
    """

    def fit(
        self, sets: Sequence[Array], supervision: Supervision, ctx: Context
    ) -> "TrainableEncoder":
        """A new, fitted encoder, from each training set's frames."""

    def state(self) -> State:
        """What was fitted."""

    def restore(self, state: State) -> "TrainableEncoder":
        """The fitted encoder that gave `state`."""


class SetModeler(Protocol):
    """Describes each set by itself: it never sees labels, and no set affects another's model.

    Parts from different plugins meet through these field names:

    mean       (N, d)             the mean frame
    axes       ragged (r, d)      orthonormal rows that span the centred frames
    variances  ragged (r,)        the variance along each axis, with divisor n - 1
    count      (N,)               the number of frames, n
    spread     (N,)               the total variance; at 0, only the mean describes the set
    subspace   (N, q, d)          orthonormal rows, padded with zero rows
    frames     ragged (n, d)      the frames themselves, in any order
    template   (N, D)             what vector matchers enrol, where it is not `vector`
    vector     (N, D)             an embedding; vector matchers use `mean` where there is none

    A modeler whose models have kernels keeps its `Kernels` in an attribute `kernels` too, so
    that the host can rebuild stored models.
    """

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        """The models of (n_frames, dimension) arrays, in order."""


class Metric(Protocol):
    """What a learner learned."""

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        """Set models in the learned space, for the matcher. No set may affect another."""

    def state(self) -> State:
        """All that `transform` needs. JSON values under the key `chosen` go into the results.

        A metric with a large state should have them as an attribute `chosen` too.
        """


class MetricLearner(Protocol):
    """Learns a metric from the training sets alone.

    With a method `check(supervision)`, it can refuse a fold before any frame is read: by raising
    `HermlError` or, for a kind of protocol that it can never run, `UnsuitedError`.
    """

    @property
    def takes_pairs(self) -> bool:
        """Whether same/different pairs are enough. Otherwise it is only given labels."""

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> Metric:
        """A metric for these training sets."""

    def restore(self, state: State) -> Metric:
        """The metric that gave `state`."""


@runtime_checkable
class SelfTuningLearner(MetricLearner, Protocol):
    """A learner that chooses its own settings.

    To set a threshold, the host scores training sets that a second fit held out. `refit` keeps
    those scores on the scale of the first fit; other learners are simply fitted again.
    """

    def refit(
        self, metric: Metric, models: SetModels, supervision: Supervision, ctx: Context
    ) -> Metric:
        """A metric for other training sets, with the settings that were chosen for `metric`."""


class Matcher(Protocol):
    """Compares sets. It gets the metric's output, or the set models where there is no learner.

    One whose score depends on which set is the probe says so by an attribute `directed = True`.
    To verify, and in a stored model, the host then averages both orders.
    """

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        """One template for each set: whatever makes scoring against it cheap."""

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        """Finite scores, higher for more alike.

        The shape is (probes, templates), or (P,) for the (P, 2) listed (probe, template) pairs.
        """


class EvaluationProtocol(Protocol):
    """Knows a dataset's layout and experiments, and no method."""

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        """List the sets and folds, and check them, without decoding any image."""


@_hookspec
def herml_methods() -> Iterable[Method] | None:
    """The plugin's methods: what `--method` can name."""


@_hookspec
def herml_set_modelers() -> Iterable[Part[SetModeler]] | None:
    """The plugin's set modelers."""


@_hookspec
def herml_metric_learners() -> Iterable[Part[MetricLearner]] | None:
    """The plugin's metric learners."""


@_hookspec
def herml_matchers() -> Iterable[Part[Matcher]] | None:
    """The plugin's matchers."""


@_hookspec
def herml_encoders() -> Iterable[Part[Encoder]] | None:
    """The plugin's encoders: what `--encoder` can name."""


@_hookspec
def herml_protocols() -> Iterable[Part[EvaluationProtocol]] | None:
    """The plugin's protocols: what `herml run` can name."""
