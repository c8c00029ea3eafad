"""The hook implementations: register this module with a `pluggy.PluginManager("herml")`."""

from collections.abc import Sequence

from herml_protocols.hookspecs import Matcher, Method, MetricLearner, Part, SetModeler, hookimpl

from . import _catalogue
from ._baselines import catalogue as _baselines

__all__ = ["herml_matchers", "herml_methods", "herml_metric_learners", "herml_set_modelers"]


@hookimpl
def herml_methods() -> Sequence[Method]:
    return _catalogue.METHODS + _baselines.METHODS


@hookimpl
def herml_set_modelers() -> Sequence[Part[SetModeler]]:
    return _catalogue.MODELERS + _baselines.MODELERS


@hookimpl
def herml_metric_learners() -> Sequence[Part[MetricLearner]]:
    return _catalogue.LEARNERS + _baselines.LEARNERS


@hookimpl
def herml_matchers() -> Sequence[Part[Matcher]]:
    return _catalogue.MATCHERS + _baselines.MATCHERS
