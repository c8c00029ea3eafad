"""The base classes of all parts. Members that are not abstract have working defaults."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._runtime.arrays import Array, Floats, Indices, Mask, State
from .._runtime.context import Context
from .._runtime.messages import HermlError
from .plans import Plan, SplitRequest
from .set_models import Kernels, SetModels
from .supervision import Supervision

if TYPE_CHECKING:
    from .._tuning import Search
    from .variants import Variant


@dataclass(frozen=True, eq=False)
class Face:
    """A box, in the image's pixels."""

    left: float
    top: float
    width: float
    height: float
    landmarks: Floats | None = None
    """(5, 2) points: the eyes, the nose tip and the mouth's corners, each pair from left to right
    in the image. A face that has them is aligned by them."""
    confidence: float | None = None
    """It reaches set modelers as the column `quality`."""

    @property
    def area(self) -> float:
        return self.width * self.height


class Detector(ABC):
    """Finds faces. The host samples the video, links the faces into tracks, and cuts them out.

    Its part also takes the options `fps`, `max_frames`, `best_frames`, `max_crops` and `subject`,
    for the host.
    """

    fingerprint: str = ""
    """A digest of its weights, so that the cache notices when they change."""

    @abstractmethod
    def find(self, image: Array) -> Sequence[Face]:
        """The faces in a (height, width, 3) RGB image."""

    def find_quickly(self, image: Array) -> Sequence[Face]:
        """As `find`, but faces of unusual sizes may be missed. Most video frames take this."""
        return self.find(image)

    def find_near(self, image: Array, faces: Sequence[Face]) -> Sequence[Face]:
        """As `find`, but it is enough to look around these places, where faces are expected."""
        return self.find(image)


class Encoder(ABC):
    """Turns frames into vectors. Sets that are vectors already pass it by."""

    size: tuple[int, int]
    """The (width, height) that the host resizes frames to. Every encoder sets it."""
    colour: bool = False
    """Whether frames come as RGB, (n, height, width, 3), or as grey, (n, height, width)."""
    face_crop: str = "any"
    """The part of a picture that it was trained on. `any` is whatever the detector cuts. `aligned`
    is the five-point warp of ArcFace and most face networks. `loose` is the face's box with 0.3 of
    its side added all round. For the last two, the default detector is YuNet."""
    fingerprint: str | None = None
    """A digest of its weights. With one, its vectors are cached, and a stored model notices when
    the weights change."""
    output_size: int | None = None
    """The length of its vectors, if known. Work that cannot fit in memory is then refused early."""
    cosine_threshold: float | None = None
    """The cosine that one pair of different people in a thousand reach. Thresholds start from it,
    for `group` and for a small gallery with no model."""

    @abstractmethod
    def encode(self, frames: Array, ctx: Context) -> Array:
        """One set's uint8 frames as (n, dimension) vectors."""

    def check(self, supervision: Supervision) -> None:
        """Refuse these training sets before any frame is read, as `MetricLearner.check` does."""
        return

    def runs_on(self, device: str) -> bool:
        """Whether it computes on this GPU device when `ctx.device` names it.

        It is asked before any frame is read, and raises `HermlError` if it lacks what that takes.
        Any other part of a method may define it too. If none says yes, the host tells the user.
        """
        return False


class TrainableEncoder(Encoder):
    """An encoder that the host fits on each fold's training part before it encodes anything."""

    inputs_digest: str = ""
    """A digest of any other files that it learns from, for the cache."""

    @abstractmethod
    def fit(
        self, sets: Sequence[Array], supervision: Supervision, ctx: Context
    ) -> "TrainableEncoder":
        """A new, fitted encoder, from each training set's frames."""

    @abstractmethod
    def state(self) -> State:
        """What was fitted. The report plots `losses` (a list for each curve's name), and records
        the JSON values under `chosen`."""

    def restore(self, state: State) -> "TrainableEncoder":
        """The fitted encoder that gave `state`. Stored models need it."""
        raise HermlError(f"{type(self).__name__} has no method restore, so it cannot be stored.")

    def to_onnx(self) -> bytes | None:
        """The network that `herml export` writes, if there is one. Its metadata should give the
        scaling of its input, as `herml.mean` and `herml.std`."""
        return None


class SetModeler(ABC):
    """Describes each set by itself: it never sees labels, and no set affects another's model."""

    kernels: Kernels | None = None
    """The kernels that its `SetModels` carry, so that the host can rebuild stored models."""

    @abstractmethod
    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        """The models of (n_frames, dimension) arrays, in order.

        `Sets(sets).columns(i)` gives the `quality`, `media` and `time` of the frames of set i.
        """

    def require_room(self, frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
        """Call `require_memory` for all the sets, before any frame is read."""
        return

    def runs_on(self, device: str) -> bool:
        """As `Encoder.runs_on`."""
        return False

    def plainer_options(self, columns: Collection[str]) -> Mapping[str, Any]:
        """Other values of its options that give the same models where sets have only these columns.

        Methods that differ only in those values then share their models and kernels.
        """
        return {}


class Metric(ABC):
    """What a learner learned."""

    chosen: Mapping[str, Any] | None = None
    """JSON values for the results. By default they are looked for in the state, under `chosen`."""
    curves: Mapping[str, Sequence[float]] | None = None
    """How training went, for the report to plot: by each curve's name, a value for each step."""

    @abstractmethod
    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        """Set models in the learned space, for the matcher. No set may affect another."""

    def state(self) -> State:
        """All that `transform` needs, as arrays and JSON values. By default, its attributes."""
        return dict(vars(self))


class MetricLearner(ABC):
    """Learns a metric from the training sets alone."""

    takes_pairs: bool = False
    """Whether same/different pairs are enough. Otherwise it is only given labels."""

    @abstractmethod
    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> Metric:
        """A metric for these training sets."""

    def restore(self, state: State) -> Metric:
        """The metric that gave `state`. Stored models need it."""
        raise HermlError(f"{type(self).__name__} has no method restore, so it cannot be stored.")

    def check(self, supervision: Supervision) -> None:
        """Refuse these training sets before any frame is read: with `HermlError` or, for a kind of
        protocol that it can never run, with `UnsuitedError`."""
        return

    def require_room(self, frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
        """Call `require_memory` for the training sets, before any frame is read."""
        return

    def needs_all_kernels(self, n_sets: int) -> bool:
        """Whether it reads the kernels between all of so many training sets, which the host then
        computes once for a dataset. A learner that chooses landmarks asks for its own."""
        return True

    def tune(self, search: "Search") -> "Variant":
        """The best of `search.variants`. Define it only if you can find that faster.

        It is asked of the first variant's learner before each fit, and before that if a modeler is
        to be chosen. The variant's `learner` is then fitted, on all the training sets and on parts
        of them to set thresholds. So settings that a learner chooses by itself are fixed here.
        """
        return search.best()


class Matcher(ABC):
    """Compares sets. It gets the metric's output, or the set models where there is no learner."""

    directed: bool = False
    """Whether a score depends on which set is the probe. To verify, and in a stored model, the
    host then averages both orders."""

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        """One template for each set: whatever makes scoring against it cheap."""
        return models

    @abstractmethod
    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        """Finite scores, higher for more alike.

        The shape is (probes, templates), or (P,) for the (P, 2) listed (probe, template) pairs.
        """


class EvaluationProtocol(ABC):
    """Knows a dataset's layout and experiments, and no method."""

    @abstractmethod
    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        """List the sets and folds, and check them, without decoding any image."""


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
        self, scores: Floats, same: Mask, threshold: float | None
    ) -> Mapping[str, float]:
        """One score for each pair, in any order. Both kinds of pair occur.

        `threshold` was set on the training part. It is None where the test has no accuracy.
        """
        return {}
