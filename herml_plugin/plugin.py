"""The hook implementations: register this module with a `pluggy.PluginManager("herml")`."""

from collections.abc import Sequence

from herml_protocols.hookspecs import (
    Encoder,
    Matcher,
    Method,
    MetricLearner,
    Part,
    SetModeler,
    hookimpl,
)

from ._common import catalogue as _common
from ._dcrl import catalogue as _dcrl
from ._herml import catalogue as _herml
from ._published import with_published_rates
from ._rivals import catalogue as _rivals

__all__ = [
    "herml_encoders",
    "herml_matchers",
    "herml_methods",
    "herml_metric_learners",
    "herml_set_modelers",
]


@hookimpl
def herml_methods() -> Sequence[Method]:
    methods = _herml.METHODS + _rivals.METHODS + _dcrl.METHODS
    return tuple(map(with_published_rates, methods))


@hookimpl
def herml_set_modelers() -> Sequence[Part[SetModeler]]:
    return _common.MODELERS + _rivals.MODELERS + _dcrl.MODELERS


@hookimpl
def herml_metric_learners() -> Sequence[Part[MetricLearner]]:
    return _herml.LEARNERS + _rivals.LEARNERS + _dcrl.LEARNERS


@hookimpl
def herml_matchers() -> Sequence[Part[Matcher]]:
    return _common.MATCHERS + _rivals.MATCHERS


@hookimpl
def herml_encoders() -> Sequence[Part[Encoder]]:
    return _dcrl.ENCODERS
