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

from . import _catalogue
from ._baselines import catalogue as _baselines
from ._dcrl import catalogue as _dcrl
from ._published import with_published_rates

__all__ = [
    "herml_encoders",
    "herml_matchers",
    "herml_methods",
    "herml_metric_learners",
    "herml_set_modelers",
]


@hookimpl
def herml_methods() -> Sequence[Method]:
    methods = _catalogue.METHODS + _baselines.METHODS + _dcrl.METHODS
    return tuple(map(with_published_rates, methods))


@hookimpl
def herml_set_modelers() -> Sequence[Part[SetModeler]]:
    return _catalogue.MODELERS + _baselines.MODELERS + _dcrl.MODELERS


@hookimpl
def herml_metric_learners() -> Sequence[Part[MetricLearner]]:
    return _catalogue.LEARNERS + _baselines.LEARNERS + _dcrl.LEARNERS


@hookimpl
def herml_matchers() -> Sequence[Part[Matcher]]:
    return _catalogue.MATCHERS + _baselines.MATCHERS


@hookimpl
def herml_encoders() -> Sequence[Part[Encoder]]:
    return _dcrl.ENCODERS
