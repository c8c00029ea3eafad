"""A method run one part at a time on small seeded sets, so that a fault can be traced."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from .._media.encoding import framed
from .._plugins.registry import Registry
from .._runtime.store import digest_state
from .._runtime.threads import Item, Result
from ..hookspecs import (
    Encoder,
    Floats,
    ImageSet,
    LocalContext,
    Mask,
    SetModels,
    Sets,
    State,
    Supervision,
    UnsuitedError,
)
from ..pipeline import Pipeline, pipeline_of

_PEOPLE, _KNOWN, _PROBED = 8, 3, 2  # the last two are sets a person
_SIDE = 6  # a frame is this many values, squared

STEPS = {"encoder": "encode", "modeler": "model", "learner": "transform", "matcher": "enroll"}
"""Each part's method of `Pipeline`, in the order that sets pass through them."""


@dataclass(frozen=True)
class Samples:
    gallery: list[ImageSet]
    """They are the training sets too."""
    probes: list[ImageSet]

    @classmethod
    def draw(cls, encoder: Encoder | None) -> "Samples":
        """Images for an encoder, or else vectors."""
        random = np.random.default_rng(0)
        looks = random.normal(1, 1, (_PEOPLE, _SIDE**2))
        motions = random.normal(0, 0.5, (_PEOPLE, 2, _SIDE**2))

        def set_of(person: int) -> ImageSet:
            count = random.integers(10, 17)
            frames = random.normal(looks[person], 0.3) + random.normal(0, 0.3, (count, _SIDE**2))
            frames += random.normal(size=(count, 2)) @ motions[person]
            if encoder:
                levels = (90 + 35 * frames).clip(0, 255).astype(np.uint8)
                frames = framed("sample", levels.reshape(-1, _SIDE, _SIDE), encoder)
            order, quality = np.arange(count), random.uniform(0.5, 1, count)
            return ImageSet(frames, quality=quality, media=order // 4, time=order / 10)

        gallery, probes = ([set_of(k // n) for k in range(_PEOPLE * n)] for n in (_KNOWN, _PROBED))
        return cls(gallery, probes)

    @property
    def genuine(self) -> Mask:
        """Whether each probe and gallery set show one person."""
        rows, columns = np.indices((len(self.probes), len(self.gallery)))
        same: Mask = rows // _PROBED == columns // _KNOWN
        return same

    def labels(self) -> Supervision:
        return Supervision.from_labels(np.arange(len(self.gallery)) // _KNOWN, same_people=True)

    def pairs(self) -> Supervision:
        """As in real lists of pairs, a set may be in no same-person pair: here, the last."""
        pairs, same = self.labels().as_pairs()
        listed = np.where(same, pairs[:, 1] < len(self.gallery) - 1, np.arange(len(same)) % 3 == 0)
        return Supervision.from_pairs(len(self.gallery), pairs[listed], same[listed])


def with_flat_sets(sets: list[ImageSet]) -> list[ImageSet]:
    """The first cut to one frame, and the last made of copies of one."""
    return [sets[0].take([0]), *sets[1:-1], sets[-1].take([0] * 5)]


class BrokenRuleError(AssertionError):
    pass


class Backwards(LocalContext):
    """Starts tasks from the last, so that reliance on their order shows without a race."""

    def map_here(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return super().map_here(function, list(items)[::-1])[::-1]


@dataclass(frozen=True)
class Outcome:
    probes: dict[str, Any]
    """What each part gave for the probes."""
    gallery: dict[str, Any]
    scores: Floats


class Trial:
    def __init__(self, registry: Registry, method: str) -> None:
        self._registry, self.recipe = registry, registry.recipe(method)
        self.rule = ""
        """The one being checked."""

    def fail(self, role: str, evidence: str) -> NoReturn:
        raise self._broken(role, evidence)

    def _broken(self, role: str, evidence: str, rule: str = "") -> BrokenRuleError:
        choice = self.recipe.choices().get(role)
        part = f"the {role} {choice.part.name!r}" if choice else f"its {role}"
        return BrokenRuleError(
            f"{self.recipe.name}: {part} breaks the rule that {rule or self.rule}. {evidence}"
        )

    @contextmanager
    def blaming(self, role: str) -> Iterator[None]:
        try:
            yield
        except BrokenRuleError:
            raise
        except Exception as error:
            raise self._broken(role, f"{type(error).__name__}: {error}") from error

    def call(self, role: str, function: Callable[..., Result], *inputs: Any) -> Result:
        """The part is blamed for any error, and for any change to the inputs."""
        with self.blaming(role):
            before = digest(inputs)
            result = function(*inputs)
            if digest(inputs) != before:
                rule = "a part leaves its inputs unchanged"
                raise self._broken(role, "Copy an array before changing it in place.", rule)
        return result

    def build(self, ctx: LocalContext | None = None) -> Pipeline:
        """From new parts, as another process would have them."""
        recipe = self._registry.recipe(self.recipe.name)
        for role, choice in recipe.choices().items():
            self.call(role, lambda each=choice: each.built)
        encoder = recipe.encoder.built if recipe.encoder else None
        return pipeline_of(recipe, encoder=encoder, ctx=ctx or LocalContext(jobs=1))

    @cached_property
    def unfitted(self) -> Pipeline:
        return self.build()

    @cached_property
    def samples(self) -> Samples:
        return self.call("encoder", lambda: Samples.draw(self.unfitted.encoder))

    @cached_property
    def supervision(self) -> Supervision:
        """Labels, unless the method learns from pairs alone."""
        with self.blaming("learner" if self.recipe.learner else "encoder"):
            try:
                self.unfitted.check(self.samples.labels())
            except UnsuitedError:
                return self.samples.pairs()
        return self.samples.labels()

    @cached_property
    def fitted(self) -> Pipeline:
        return self.fit(self.unfitted)

    @cached_property
    def expected(self) -> Outcome:
        """What all other ways to the same scores are compared with."""
        return self.run(self.fitted)

    def fit(
        self,
        pipeline: Pipeline,
        sets: list[ImageSet] | None = None,
        supervision: Supervision | None = None,
    ) -> Pipeline:
        sets, supervision = sets or self.samples.gallery, supervision or self.supervision
        self.call("learner" if pipeline.learner else "encoder", pipeline.check, supervision)
        first = "encoder or modeler" if pipeline.encoder else "modeler"
        prepared, models = self.call(first, pipeline.prepare, sets, supervision)
        last = "learner" if pipeline.learner else "matcher"
        return self.call(last, prepared.fit, models, supervision)

    def run(self, fitted: Pipeline, probes: Any = None, gallery: Any = None) -> Outcome:
        sides = probes or self.samples.probes, gallery or self.samples.gallery
        return self.resume(fitted, *({"sets": side} for side in sides))

    def resume(self, fitted: Pipeline, probes: dict[str, Any], gallery: dict[str, Any]) -> Outcome:
        """Take the steps that each side lacks, and score."""
        for side in (probes, gallery):
            given = side["sets"]
            for role, step in STEPS.items():
                if role not in side:
                    side[role] = self.call(role, getattr(fitted, step), given)
                given = side[role]
        undefined = (r for r in STEPS if not (is_finite(probes[r]) and is_finite(gallery[r])))
        scores = self.call(
            next(undefined, "matcher"), fitted.match, probes["learner"], gallery["matcher"]
        )
        return Outcome(probes, gallery, scores.copy())

    def require_close(
        self, role: str, found: Floats, expected: Floats, what: str, tolerance: float = 1e-4
    ) -> None:
        """`tolerance` is a share of the values' range. The default allows for float32."""
        gap = np.abs(found - expected).max()
        if gap > tolerance * (np.ptp(expected) + 0.01 * np.abs(expected).max()):
            self.fail(role, f"{what} by up to {gap:.3g}.")

    def require_same(self, outcome: Outcome, what: str, tolerance: float = 1e-9) -> None:
        """Other scores are blamed on the first part whose output differs."""
        ours, theirs = self.expected, outcome
        differing = (r for r in STEPS if digest(ours.probes[r]) != digest(theirs.probes[r]))
        role = next(differing, "matcher")
        self.require_close(role, theirs.scores, ours.scores, f"{what}, scores differ", tolerance)


def _content(value: Any) -> Any:
    match value:
        case SetModels():
            return value.state()
        case ImageSet():
            return [value.frames, value.columns]
        case Supervision():
            return [value.people, value.pairs, value.same]
        case Sets() | list() | tuple():
            return list(map(_content, value))
    return value


def digest(value: Any) -> str:
    return digest_state({"of": _content(value)})


def is_finite(output: Sets | SetModels) -> bool:
    state: State = output.state() if isinstance(output, SetModels) else {}  # `Sets` are checked
    arrays = (each["values"] if isinstance(each, dict) else each for each in state.values())
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")
