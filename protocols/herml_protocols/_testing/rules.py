"""The rules that every method keeps, each with its check."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from .._plugins.recipes import misspellings
from .._runtime.store import load_state, save_state
from ..hookspecs import (
    ImageSet,
    LocalContext,
    Matcher,
    Metric,
    MetricLearner,
    SetModeler,
    SetModels,
    State,
    TrainableEncoder,
    UnsuitedError,
)
from .trial import STEPS, Backwards, Outcome, Trial, with_flat_sets

_BASES = dict(zip(STEPS, (TrainableEncoder, SetModeler, MetricLearner, Matcher), strict=True))
_WORSE_THAN_CHANCE = 0.25  # an area under the ROC that guessing does not reach on the samples


def _spelling(trial: Trial) -> None:
    for role, choice in trial.recipe.choices().items():
        _require_spelt(trial, role, getattr(trial.unfitted, role), _BASES[role], *choice.options)


def _require_spelt(trial: Trial, role: str, part: object, base: type, *others: str) -> None:
    for name, meant in misspellings(part, base, others).items():
        trial.fail(role, f"{type(part).__name__} has a member {name}. Is {meant} meant?")


def _metric_spelling(trial: Trial) -> None:
    if metric := trial.fitted.metric:  # whose attributes are its own business
        _require_spelt(trial, "learner", metric, Metric, *getattr(metric, "__dict__", ()))


def _repeatability(trial: Trial) -> None:
    trial.require_same(trial.run(trial.fitted), "On a second call")
    trial.require_same(trial.run(trial.fit(trial.build())), "After a second fit with one seed")


def _kernels(trial: Trial) -> None:
    rows, columns = trial.expected.probes["modeler"], trial.expected.gallery["modeler"]
    ctx = LocalContext(jobs=1)

    def kernel(left: SetModels, right: SetModels, name: str) -> Any:
        return trial.call("modeler", lambda a, b: a.kernels(b, ctx, [name])[0], left, right)

    for layer, name in enumerate(rows.kernel_names):
        expected = trial.call("modeler", lambda a, b: a.kernels(b, ctx), rows, columns)[layer]
        with trial.blaming("modeler"):
            both, kept = SetModels.join([rows, columns]), columns.for_kernels([name])
        whole = kernel(both, both, name)
        for change, found in {
            "it is asked for alone": kernel(rows, columns, name),
            "rows and columns are swapped": kernel(columns, rows, name).T,
            "other sets are present": whole[: len(rows), len(rows) :],
            "its matrix is transposed": whole.T[: len(rows), len(rows) :],
            "only its declared fields are kept": kernel(rows, kept, name),
        }.items():
            trial.require_close("modeler", found, expected, f"When {change}, {name!r} differs")


def _resumed(trial: Trial, role: str, output: Callable[[Any, Any], Any]) -> Outcome:
    """With one part's output replaced by a function of its input and its output."""
    earlier = ["sets", *STEPS][: list(STEPS).index(role) + 1]
    with trial.blaming(role):
        probes, gallery = (
            {**{name: side[name] for name in earlier}, role: output(side[earlier[-1]], side[role])}
            for side in (trial.expected.probes, trial.expected.gallery)
        )
        return trial.resume(trial.fitted, probes, gallery)


def _independence(trial: Trial) -> None:
    fitted, expected = trial.fitted, trial.expected
    what = "When sets are taken one at a time, scores differ"
    for role in ("modeler", "learner", "matcher"):

        def singly(given: Any, _: Any, step: str = STEPS[role]) -> SetModels:
            take = given.__getitem__ if isinstance(given, SetModels) else given.take
            return SetModels.join([getattr(fitted, step)(take([k])) for k in range(len(given))])

        trial.require_close(role, _resumed(trial, role, singly).scores, expected.scores, what)
    probes, templates = expected.probes["learner"], expected.gallery["matcher"]
    with trial.blaming("matcher"):
        rows = [fitted.match(probes[[k]], templates) for k in range(len(probes))]
        columns = [fitted.match(probes, templates[[k]]) for k in range(len(templates))]
    for found in (np.vstack(rows), np.hstack(columns)):
        trial.require_close("matcher", found, expected.scores, what)


def _jobs(trial: Trial) -> None:
    fitted = trial.fit(trial.build(Backwards(jobs=3)))
    trial.require_same(trial.run(fitted), "With three threads that take tasks in another order")


def _listed_pairs(trial: Trial) -> None:
    expected = trial.expected
    sides = expected.probes["learner"], expected.gallery["matcher"]
    pairs = np.random.default_rng(0).integers(expected.scores.shape, size=(60, 2))
    found = trial.call("matcher", trial.fitted.match, *sides, pairs)
    trial.require_close("matcher", found, expected.scores[tuple(pairs.T)], "They differ")


def _symmetry(trial: Trial) -> None:
    try:
        trial.unfitted.check(replace(trial.supervision, same_people=False))
    except UnsuitedError:  # it only ever names its training people, so sides are never swapped
        return
    if not trial.fitted.matcher.directed:
        swapped = trial.run(trial.fitted, trial.samples.gallery, trial.samples.probes).scores
        what = "When probes and gallery are swapped, scores differ"
        trial.require_close("matcher", swapped.T, trial.expected.scores, what)


def _direction(trial: Trial, outcome: Outcome | None = None) -> None:
    scores, genuine = (outcome or trial.expected).scores, trial.samples.genuine
    area = (1 + np.sign(scores[genuine, None] - scores[~genuine]).mean()) / 2
    if area < _WORSE_THAN_CHANCE:
        evidence = f"A genuine pair beats an impostor pair only {area:.0%} of the time."
        trial.fail("learner" if outcome else "matcher", f"{evidence} Is a distance not negated?")


def _through_a_file(state: State) -> State:
    with TemporaryDirectory() as folder:
        save_state(Path(folder, "state"), state)
        return load_state(Path(folder, "state"))


def _stored_models(trial: Trial) -> None:
    fitted, models = trial.fitted, trial.expected.probes["modeler"]
    if fitted.restore_models(models.state()).kernel_names != models.kernel_names:
        trial.fail("modeler", "Its attribute `kernels` must be the kernels that its models carry.")
    for role in ("modeler", "learner", "matcher"):
        outcome = _resumed(
            trial, role, lambda _, made: fitted.restore_models(_through_a_file(made.state()))
        )
        trial.require_close(role, outcome.scores, trial.expected.scores, "Then scores differ")


def _stored_state(trial: Trial) -> None:
    roles = [role for role in ("encoder", "learner") if role in trial.recipe.choices()]
    with trial.blaming(" or ".join(roles)):
        outcome = trial.run(trial.build().restore(_through_a_file(trial.fitted.state())))
    trial.require_same(outcome, "After restore", tolerance=1e-4)


def _flat_sets(trial: Trial) -> None:
    probes, gallery = map(with_flat_sets, (trial.samples.probes, trial.samples.gallery))
    flat: list[ImageSet] = [probes[0], probes[-1]]
    trial.run(trial.fitted, probes, [*gallery, *flat])
    trial.run(trial.fit(trial.build(), gallery), probes, gallery)


def _separate_fits(trial: Trial) -> None:
    trial.fit(trial.unfitted, trial.samples.gallery[1:] + trial.samples.probes[:1])
    trial.require_same(trial.run(trial.fitted), "After a fit on other sets")


def _takes_pairs(trial: Trial) -> None:
    learner = trial.unfitted.learner
    if learner and learner.takes_pairs:
        fitted = trial.fit(trial.build(), supervision=trial.samples.pairs())
        _direction(trial, trial.run(fitted))


# A rule may rely on those before it.
RULES: dict[str, Callable[[Trial], object]] = {
    "a part can be built, and its members are spelt as in its base class": _spelling,
    "a method fits and scores ordinary sets": lambda trial: trial.expected,
    "a metric's members are spelt as in Metric": _metric_spelling,
    "all randomness comes from ctx.seed, anew on each call": _repeatability,
    "a kernel is a symmetric function of two sets' fields": _kernels,
    "no set affects another": _independence,
    "results do not depend on --jobs": _jobs,
    "listed pairs score as they do in the matrix": _listed_pairs,
    "a matcher is symmetric unless it sets directed = True": _symmetry,
    "scores are higher for sets that are more alike": _direction,
    "set models and their kernels survive being stored": _stored_models,
    "fitted state is arrays and JSON values, and restores to the same scores": _stored_state,
    "one-frame and flat sets get finite scores": _flat_sets,
    "a fit leaves earlier fits unchanged": _separate_fits,
    "a learner with takes_pairs = True learns from pairs alone": _takes_pairs,
}
