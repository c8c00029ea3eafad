"""One stage of training: epochs of Adam, with early stopping and checkpoints."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from herml_protocols.hookspecs import Array, Context, State

from .network import Network, as_input, warped
from .objectives import Batch, FrameObjective, SetObjective
from .repeatable import in_threads
from .standardising import standardised

_FRAMES_A_THREAD = 32
_EPOCHS_A_CHECKPOINT = 5
_WEIGHT_DECAY = 0.05
_LONGEST_GRADIENT = 5.0
# What is judged and kept is a running average of the weights, over about this many epochs.
_AVERAGED_EPOCHS = 2
# On a plateau, rounding alone moves the merit by a few percent, and so decides which epoch is the
# highest. Only a fall by more than this share counts against an epoch.
_TOLERANCE = 0.1


@dataclass(frozen=True, kw_only=True)
class Schedule:
    name: str
    epochs: int
    frames_an_epoch: int
    rate: float
    patience: int


def _arrays(tensors: Any) -> list[Array]:
    return [tensor.detach().cpu().numpy().copy() for tensor in tensors]


@torch.no_grad()
def _load(tensors: Any, arrays: list[Array]) -> None:
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.copy_(torch.tensor(array))


class Stage:
    """`judge` gives a network's merit on held-out people, or None where there are none."""

    def __init__(
        self,
        network: Network,
        objective: FrameObjective | SetObjective,
        schedule: Schedule,
        judge: Callable[[Network], float | None],
        ctx: Context,
    ) -> None:
        self._network, self._average = copy.deepcopy(network), copy.deepcopy(network)
        self._objective, self._schedule, self._judge, self._ctx = objective, schedule, judge, ctx
        self._trained = [*self._network.parameters(), *objective.heads]
        self._adam = torch.optim.AdamW(self._trained, schedule.rate, weight_decay=_WEIGHT_DECAY)
        self._steps = -(-schedule.frames_an_epoch // objective.frames_a_batch)

    def run(self, key: str) -> tuple[Network, State]:
        """The last good network; and the `losses`, `merits` from epoch 0, and the epoch `kept`."""
        schedule = self._schedule
        state: State = {
            "trained": _arrays(self._trained),
            "average": _arrays(self._average.parameters()),
            "good": _arrays(self._average.parameters()),
            "adam": [],
            "losses": [],
            "merits": [self._judge(self._average)],
            "kept": 0,
        }
        with self._ctx.progress(schedule.name, schedule.epochs) as advance:
            while (done := len(state["losses"])) < schedule.epochs and self._may_go_on(state):
                until = min(done + _EPOCHS_A_CHECKPOINT, schedule.epochs)
                state = self._ctx.cached(
                    f"{key} {until}", partial(self._go_on, state, until, advance)
                )
        _load(self._average.parameters(), state["good"])
        return self._average, {name: state[name] for name in ("losses", "merits", "kept")}

    def _may_go_on(self, state: State) -> bool:
        return bool(len(state["losses"]) - state["kept"] < self._schedule.patience)

    def _go_on(self, checkpoint: State, until: int, advance: Callable[[int], None]) -> State:
        state = copy.deepcopy(dict(checkpoint))
        _load(self._trained, state["trained"])
        _load(self._average.parameters(), state["average"])
        moments = [{name: torch.tensor(a) for name, a in each.items()} for each in state["adam"]]
        self._adam.load_state_dict({**self._adam.state_dict(), "state": dict(enumerate(moments))})
        while len(state["losses"]) < until and self._may_go_on(state):
            state["losses"].append(self._epoch(len(state["losses"])))
            state["merits"].append(merit := self._judge(self._average))
            if merit is None or merit >= (top := max(state["merits"])) - _TOLERANCE * abs(top):
                state.update(kept=len(state["losses"]), good=_arrays(self._average.parameters()))
            advance(1)
        adam = [self._adam.state[tensor] for tensor in self._trained]
        return {
            **state,
            "trained": _arrays(self._trained),
            "average": _arrays(self._average.parameters()),
            "adam": [dict(zip(each, _arrays(each.values()), strict=True)) for each in adam],
        }

    def _epoch(self, number: int) -> float:
        random = np.random.default_rng([self._ctx.seed, number, *self._schedule.name.encode()])
        losses = []
        for step in range(number * self._steps + 1, (number + 1) * self._steps + 1):
            losses.append(self._step(self._objective.draw(random)))
            share = 1 / min(step, _AVERAGED_EPOCHS * self._steps)
            with torch.no_grad():
                for mean, now in zip(self._average.parameters(), self._trained, strict=False):
                    mean.lerp_(now, share)
        return float(np.mean(losses))

    def _step(self, batch: Batch) -> float:
        """The network runs on shards of the batch side by side, forwards and then backwards."""
        network, device, count = self._network, self._network.down.device, len(batch.frames)
        weights, size = (
            list(network.parameters()),
            _FRAMES_A_THREAD if device.type == "cpu" else count,
        )
        shards = [slice(start, start + size) for start in range(0, count, size)]

        def forwards(shard: slice) -> Tensor:
            images = warped(as_input(batch.frames[shard], device), batch.warps[shard])
            return network.responses(images)

        outputs = in_threads(forwards, shards, self._ctx)
        responses = torch.cat(outputs).detach().requires_grad_()
        if not responses.isfinite().all():
            return np.nan  # the epoch's judging reports the collapse
        loss = self._objective.loss(standardised(responses), batch)
        upstream, *of_heads = torch.autograd.grad(loss, [responses, *self._objective.heads])

        def backwards(index: int) -> tuple[Tensor, ...]:
            return torch.autograd.grad(outputs[index], weights, upstream[shards[index]])

        by_shard = in_threads(backwards, range(len(shards)), self._ctx)
        of_weights = [torch.stack(each).sum(dim=0) for each in zip(*by_shard, strict=True)]
        for tensor, gradient in zip(self._trained, [*of_weights, *of_heads], strict=True):
            tensor.grad = gradient
        torch.nn.utils.clip_grad_norm_(self._trained, _LONGEST_GRADIENT)
        self._adam.step()
        return loss.item()
