"""From training sets to a network: pre-training on frames, then fine-tuning on sets."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, relu

from herml_protocols.hookspecs import Array, Context, HermlError, Indices, State, Supervision, warn

from .losses import log_vector
from .network import FEATURES, Network
from .objectives import FrameObjective, SetObjective
from .options import Options, read_stills
from .repeatable import one_thread, repeatable_convolutions
from .stage import Schedule, Stage
from .standardising import responses_of, settled

_HELD_OUT = 5  # one person in five
_MOST_JUDGED_SETS = 200
_REFERENCE_SETS = 48
_FRAMES_A_SET_AN_EPOCH = 16


class Trainer:
    def __init__(
        self, options: Options, sets: Sequence[Array], supervision: Supervision, ctx: Context
    ) -> None:
        self._options, self._ctx, self._device = options, ctx, torch.device(options.device)
        self._key = _digest(sets, supervision) + repr(
            (ctx.seed, options.rate, options.patience, options.device, torch.__version__)
        )
        self._everyone = sets, supervision
        held = _held_out(supervision, ctx.seed)
        rest = np.setdiff1d(np.arange(len(sets)), held)
        self._sets, self._supervision = [sets[i] for i in rest], supervision.take(rest)
        by_person = held[np.argsort(supervision.people[held], kind="stable")]
        if supervision.take(few := by_person[:_MOST_JUDGED_SETS]).has_both_kinds:
            held = few
        self._held, self._held_pairs = [sets[i] for i in held], supervision.take(held).as_pairs()
        some = np.random.default_rng(ctx.seed).permutation(rest)[:_REFERENCE_SETS]
        self._reference = [sets[i] for i in some]

    @one_thread()
    @repeatable_convolutions()
    def train(self) -> tuple[Network, dict[str, State]]:
        """The network, and each stage's history."""
        options, histories = self._options, {}
        if options.epochs and 2 * sum(len(frames) > 1 for frames in self._sets) <= len(self._sets):
            raise HermlError(
                "Most training sets have one frame, and so no covariance to fine-tune on. Set "
                "epochs=0, and use the encoder with a method such as herml."
            )
        generator = torch.Generator().manual_seed(self._ctx.seed)
        network = Network(generator).to(self._device)
        key = self._key + options.inputs_digest
        if options.pretrain_epochs:
            stage = self._pretraining(network, generator)
            network, histories["pre-training"] = stage.run(key)
        if options.epochs:
            key += repr(
                (options.pretrain_epochs, options.scheme, options.set_weight, options.affinity)
            )
            stage = self._fine_tuning(network, self._sets, self._supervision, final=False)
            network, histories["fine-tuning"] = stage.run(key)
            if self._held and options.final_epochs:
                stage = self._fine_tuning(network, *self._everyone, final=True)
                network, histories["final"] = stage.run(f"{key} after {options.epochs}")
        return self._settled(network).cpu(), histories

    def _pretraining(self, network: Network, generator: torch.Generator) -> Stage:
        options, sets, classes = self._options, self._sets, self._supervision.people
        frames = _FRAMES_A_SET_AN_EPOCH * len(sets)
        if options.stills:
            sets = read_stills(options.stills, options.size, self._ctx)
            classes, frames = np.arange(len(sets)), sum(map(len, sets))
        elif self._supervision.pairs is not None:
            classes = np.arange(len(sets))
        head = 0.01 * torch.randn(int(classes.max()) + 1, FEATURES, generator=generator)
        objective = FrameObjective(sets, classes, [head.to(self._device).requires_grad_()])
        schedule = Schedule(
            name="Pre-training",
            epochs=options.pretrain_epochs,
            frames_an_epoch=frames,
            rate=options.rate,
            patience=options.patience,
        )
        return Stage(network, objective, schedule, self._separation, self._ctx)

    def _fine_tuning(
        self, network: Network, sets: Sequence[Array], supervision: Supervision, *, final: bool
    ) -> Stage:
        """The `final` epochs include the held-out people, so nothing can judge or stop them."""
        options, people = self._options, supervision.people
        features = self._features(self._settled(network), sets)
        heads = [_person_means([each.mean(dim=0) for each in features], people)]
        if options.scheme == "sr" and options.set_weight:
            heads.append(_person_means([log_vector(each).float() for each in features], people))
        heads = [head.to(self._device).requires_grad_() for head in heads]
        objective = SetObjective(
            sets, supervision, heads, options.set_weight, options.affinity == "heat"
        )
        schedule = Schedule(
            name="Final epochs" if final else "Fine-tuning",
            epochs=options.final_epochs if final else options.epochs,
            frames_an_epoch=_FRAMES_A_SET_AN_EPOCH * len(sets),
            rate=options.rate / 2,
            patience=options.patience,
        )
        judge = (lambda _: None) if final else self._separation
        return Stage(network, objective, schedule, judge, self._ctx)

    def _settled(self, network: Network) -> Network:
        return settled(network, torch.cat(responses_of(network, self._reference, self._ctx)))

    def _features(self, network: Network, sets: Sequence[Array]) -> list[Tensor]:
        return [relu(each).cpu() for each in responses_of(network, sets, self._ctx)]

    def _separation(self, network: Network) -> float | None:
        """d': how many deviations the held-out same-person cosines lie above the others.

        Among a few people, rank-1 and AUC are too coarse to stop by.
        """
        network = self._settled(network)
        if not self._held:
            return None
        known, held = (
            torch.stack([log_vector(each) for each in self._features(network, sets)])
            for sets in (self._reference, self._held)
        )
        units, (pairs, same) = normalize(held - known.mean(dim=0)).numpy(), self._held_pairs
        cosines = (units @ units.T)[tuple(pairs.T)]
        spread = np.sqrt((cosines[same].var() + cosines[~same].var()) / 2 + 1e-12)
        return float((cosines[same].mean() - cosines[~same].mean()) / spread)


def _held_out(supervision: Supervision, seed: int) -> Indices:
    everyone = np.arange(len(supervision))
    for count in range(_HELD_OUT, 2, -1):
        held = supervision.deal_people(count, seed)[0]
        sides = held, np.setdiff1d(everyone, held)
        if all(supervision.take(side).has_both_kinds for side in sides):
            return held
    warn("There are too few training people to hold some out, so DCRL trains for all its epochs.")
    return everyone[:0]


def _person_means(vectors: list[Tensor], people: Indices) -> Tensor:
    """A classifier's first weights: each person's mean direction from the mean of all."""
    stacked = torch.stack(vectors)
    units = normalize(stacked - stacked.mean(dim=0))
    means = [units[np.flatnonzero(people == p)].mean(dim=0) for p in range(people.max() + 1)]
    return torch.stack(means)


def _digest(sets: Sequence[Array], supervision: Supervision) -> str:
    digest = hashlib.sha256(repr(list(map(len, sets))).encode())
    for array in (*sets, supervision.people, supervision.pairs, supervision.same):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()
