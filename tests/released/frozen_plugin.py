"""A stranger's plugin, whose models the release stored. Adapt it only as the changelog says."""

import numpy as np

from herml_protocols.hookspecs import (
    Dataset,
    EvaluationProtocol,
    Fold,
    Identification,
    Matcher,
    Method,
    Metric,
    MetricLearner,
    Option,
    Part,
    Plan,
    SetModeler,
    SetModels,
    Supervision,
    TrainableEncoder,
    Verification,
    hookimpl,
)


class CentringEncoder(TrainableEncoder):
    size = (5, 4)
    colour = True

    def __init__(self, centre=None):
        self.centre = centre

    def fit(self, sets, supervision, ctx):
        return CentringEncoder(np.concatenate(sets).mean(axis=0))

    def encode(self, frames, ctx):
        return (frames - self.centre).reshape(len(frames), -1) / 255

    def state(self):
        return {"centre": self.centre}

    def restore(self, state):
        return CentringEncoder(state["centre"])


class RangeKernels:
    @property
    def fields(self):
        return {"low": ["low"], "high": ["high"]}

    def __call__(self, rows, columns, names, ctx):
        return np.array([rows.field(name) @ columns.field(name).T for name in names])


class RangeModeler(SetModeler):
    kernels = RangeKernels()

    def model(self, sets, ctx):
        low, high = np.swapaxes(ctx.map(lambda s: (s.min(axis=0), s.max(axis=0)), sets), 0, 1)
        return SetModels({"low": low, "high": high, "frames": list(sets)}, self.kernels)


class Regression(Metric):
    def __init__(self, anchors, weights):
        self.anchors, self.weights = anchors, weights

    def transform(self, models, ctx):
        return SetModels({"vector": models.kernels(self.anchors, ctx).sum(axis=0) @ self.weights})

    def state(self):
        chosen = {"outputs": self.weights.shape[1]}
        return {"anchors": self.anchors.state(), "weights": self.weights, "chosen": chosen}


class RegressionLearner(MetricLearner):
    takes_pairs = False

    def __init__(self, penalty):
        self.penalty = penalty

    def fit(self, models, supervision, ctx):
        gram = models.kernels(models, ctx).sum(axis=0) + self.penalty * np.eye(len(models))
        targets = np.eye(supervision.people.max() + 1)[supervision.people]
        return Regression(models.for_kernels(models.kernel_names), np.linalg.solve(gram, targets))

    def restore(self, state):
        return Regression(SetModels.restore(state["anchors"]), state["weights"])


class ShadowMatcher(Matcher):
    """The length of the probe along the template."""

    directed = True

    def enroll(self, models, ctx):
        vectors = models.field("vector")
        return SetModels({"unit": vectors / np.linalg.norm(vectors, axis=1, keepdims=True)})

    def score(self, probes, templates, ctx, pairs=None):
        scores = probes.field("vector") @ templates.field("unit").T
        return scores if pairs is None else scores[pairs[:, 0], pairs[:, 1]]


class LastTake(EvaluationProtocol):
    """Files <person>/<take>.npy. Take 3 is the probe, and the others train."""

    def plan(self, data, splits):
        files = sorted(data.glob("*/*.npy"))
        people = np.array([file.parent.name for file in files])
        last = np.array([file.stem == "3" for file in files])
        known, probes = np.flatnonzero(~last), np.flatnonzero(last)
        pairs = np.array([(probe, other) for probe in probes[:2] for other in known[:6]])
        tests = {
            "naming": Identification(gallery=known[:9:3], probes=probes[:3]),
            "pairs": Verification(
                pairs=pairs, same=np.equal(*people[pairs.T]), with_accuracy=False
            ),
        }
        labels = Supervision.from_labels(people[known], same_people=True)
        keys = [f"{file.parent.name}/{file.stem}" for file in files]
        return Plan(
            dataset=Dataset(keys=keys, people=people.tolist(), sources=files),
            folds=[Fold(name="1", train=known, supervision=labels, tests=tests)],
            encoder_defaults={"pixels": {"size": "7x6", "equalize": False}},
        )


@hookimpl
def herml_encoders():
    return [Part("centring", CentringEncoder)]


@hookimpl
def herml_set_modelers():
    return [Part("range", RangeModeler, "Each value's least and greatest")]


@hookimpl
def herml_metric_learners():
    penalty = Option("penalty", 1.0, "Added to the kernel's diagonal", above=0)
    return [Part("regression", f"{__name__}:RegressionLearner", "", [penalty])]


@hookimpl
def herml_matchers():
    return [Part("shadow", ShadowMatcher)]


@hookimpl
def herml_protocols():
    return [Part("last-take", LastTake)]


@hookimpl
def herml_methods():
    parts = {"modeler": "range", "learner": "regression", "matcher": "shadow"}
    return [
        Method("ranges", "On the user's encoder", **parts, defaults={"penalty": 0.5}),
        Method("centred-ranges", "On its own encoder", encoder="centring", **parts),
    ]
