"""The hook implementations: register this module with a `pluggy.PluginManager("herml")`."""

from collections.abc import Sequence

from herml_protocols.hookspecs import Matcher, Method, MetricLearner, Part, SetModeler, hookimpl

from . import _catalogue

__all__ = ["herml_matchers", "herml_methods", "herml_metric_learners", "herml_set_modelers"]


@hookimpl
def herml_methods() -> Sequence[Method]:
    return _catalogue.METHODS


@hookimpl
def herml_set_modelers() -> Sequence[Part[SetModeler]]:
    return (
        _catalogue.GAUSSIAN,
        _catalogue.MIXTURE,
        _catalogue.MEAN,
        _catalogue.MOMENTS,
        _catalogue.SUBSPACE,
    )


@hookimpl
def herml_metric_learners() -> Sequence[Part[MetricLearner]]:
    return _catalogue.FUSION, _catalogue.LOGDET, _catalogue.LDA


@hookimpl
def herml_matchers() -> Sequence[Part[Matcher]]:
    return _catalogue.COSINE, _catalogue.PRODUCT, _catalogue.EUCLIDEAN, _catalogue.CORRELATION
