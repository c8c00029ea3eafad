"""An example plugin: a set modeler, a learner, a protocol and a method."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Dataset,
    EvaluationProtocol,
    Floats,
    Fold,
    HermlError,
    Identification,
    Method,
    Metric,
    MetricLearner,
    Option,
    Part,
    Plan,
    SetModeler,
    SetModels,
    SplitRequest,
    State,
    Supervision,
    hookimpl,
)


class MedianModeler(SetModeler):
    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        medians = ctx.map(lambda frames: np.median(frames, axis=0), sets)
        return SetModels({"mean": np.array(medians)})  # the field that other plugins' parts read


@dataclass
class Scaling(Metric):
    centre: Floats
    spread: Floats

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        return SetModels({"vector": (models.field("mean") - self.centre) / self.spread})


@dataclass
class ScalingLearner(MetricLearner):
    floor: float

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> Scaling:
        supervision.require_both_kinds()
        means, people = models.field("mean"), supervision.people
        own = np.array([means[people == person].mean(axis=0) for person in people])
        return Scaling(means.mean(axis=0), (means - own).std(axis=0) + self.floor)

    def restore(self, state: State) -> Scaling:
        return Scaling(**state)


class Sessions(EvaluationProtocol):
    """Files <person>/<session>.npy. Each session is probed in turn, against all the others."""

    def plan(self, data: Path, splits: SplitRequest) -> Plan:
        files = sorted(data.glob("*/*.npy"))
        people, sessions = [f.parent.name for f in files], np.array([f.stem for f in files])
        if len(set(sessions)) < 2:
            raise HermlError(f"{data} needs files <person>/<session>.npy of two sessions or more.")
        folds = []
        for session in np.unique(sessions)[: splits.folds].tolist():
            probes, known = np.flatnonzero(sessions == session), np.flatnonzero(sessions != session)
            labels = Supervision.from_labels([people[i] for i in known], same_people=True)
            tests = {"sessions": Identification(gallery=known, probes=probes)}
            folds.append(Fold(name=session, train=known, supervision=labels, tests=tests))
        keys = [f"{file.parent.name}/{file.stem}" for file in files]
        return Plan(dataset=Dataset(keys=keys, people=people, sources=files), folds=folds)


@hookimpl
def herml_set_modelers() -> list[Part[SetModeler]]:
    return [Part("median", MedianModeler, "The median frame")]


@hookimpl
def herml_metric_learners() -> list[Part[MetricLearner]]:
    floor = Option("floor", 0.01, "Added to each spread", above=0)
    return [Part("scaling", ScalingLearner, "Divide by the spread within people", [floor])]


@hookimpl
def herml_protocols() -> list[Part[EvaluationProtocol]]:
    return [Part("sessions", Sessions, "Leave one session out")]


@hookimpl
def herml_methods() -> list[Method]:
    summary = "The cosine of scaled medians"
    return [Method("median-scaled", summary, modeler="median", learner="scaling", matcher="cosine")]
