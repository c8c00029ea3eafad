"""The hooks and their contracts: all that a plugin imports from the host.

Data flows one way::

    media -> detector -> encoder -> set modeler -> metric learner -> matcher -> scores -> measures

A plugin is a module in the entry-point group `herml` whose functions are marked `@hookimpl`.
The host calls each hook once at start-up, in every plugin, and pools the answers: order means
nothing, and `None` means "nothing to offer". Of two plugins that offer the same name, the first
loaded keeps it, and the host warns. A hook should import nothing heavy; see `Part.factory`.

Parts keep only their options. They may be called from several threads at once, draw randomness
from `ctx.seed`, and raise `HermlError` on bad input. A contract grows only by optional members.

A part inherits from its base class, which documents its members.
"""

from collections.abc import Iterable

import pluggy

from ._contracts.declarations import Method, Option, Part
from ._contracts.parts import (
    Detector,
    Encoder,
    EvaluationProtocol,
    Face,
    Matcher,
    Measure,
    Metric,
    MetricLearner,
    SetModeler,
    TrainableEncoder,
)
from ._contracts.plans import Dataset, Fold, Identification, Plan, SplitRequest, Verification
from ._contracts.set_models import Kernels, SetModels
from ._contracts.sets import ImageSet, Sets
from ._contracts.supervision import InnerFold as InnerFold
from ._contracts.supervision import Supervision
from ._contracts.variants import Variant
from ._runtime.arrays import Array, Floats, Indices, Mask, Ragged, State
from ._runtime.context import Context, LocalContext
from ._runtime.extras import onnx_session as onnx_session
from ._runtime.extras import require_extra as require_extra
from ._runtime.extras import with_onnx_metadata as with_onnx_metadata
from ._runtime.memory import Spool, in_waves, require_memory
from ._runtime.messages import HermlError, HermlWarning, UnsuitedError, warn
from ._runtime.threads import single_threaded_blas

# The names imported with `as` serve the built-in methods alone, and may change.
__all__ = [
    "Array",
    "Context",
    "Dataset",
    "Detector",
    "Encoder",
    "EvaluationProtocol",
    "Face",
    "Floats",
    "Fold",
    "HermlError",
    "HermlWarning",
    "Identification",
    "ImageSet",
    "Indices",
    "Kernels",
    "LocalContext",
    "Mask",
    "Matcher",
    "Measure",
    "Method",
    "Metric",
    "MetricLearner",
    "Option",
    "Part",
    "Plan",
    "Ragged",
    "SetModeler",
    "SetModels",
    "Sets",
    "SplitRequest",
    "Spool",
    "State",
    "Supervision",
    "TrainableEncoder",
    "UnsuitedError",
    "Variant",
    "Verification",
    "hookimpl",
    "in_waves",
    "require_memory",
    "single_threaded_blas",
    "warn",
]

hookimpl = pluggy.HookimplMarker("herml")
_hookspec = pluggy.HookspecMarker("herml")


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


@_hookspec
def herml_detectors() -> Iterable[Part[Detector]] | None:
    """The plugin's face detectors: what `--detector` can name."""


@_hookspec
def herml_measures() -> Iterable[Part[Measure]] | None:
    """The plugin's measures. Every run reports all that are offered, with their defaults."""
