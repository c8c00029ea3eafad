"""The table that flows from set modeler to learner to matcher."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from .._runtime.arrays import Array, Floats, Indices, Ragged, State
from .._runtime.context import Context
from .._runtime.messages import HermlError, require_within


class Kernels(Protocol):
    """The kernels of a set model, which its modeler attaches to the `SetModels` it makes."""

    @property
    def fields(self) -> Mapping[str, Sequence[str]]:
        """Each kernel's name, with the fields that it reads."""

    def __call__(
        self, rows: "SetModels", columns: "SetModels", names: Sequence[str], ctx: Context
    ) -> Floats:
        """The named kernels, shape (len(names), len(rows), len(columns)).

        `columns is rows` when the matrices are symmetric.
        """


@dataclass(frozen=True)
class _KernelView:
    """Where a slice's sets lie in the kernels computed for a whole dataset."""

    matrices: Floats
    rows: Indices
    columns: Indices  # -1 for a set that has no column


class SetModels:
    """Named fields, each with one entry for every set.

    A field is an array whose first axis runs over the sets, or a list of arrays that differ in
    their first axis alone (kept as a `Ragged`). `models[indices]` gives the models of some sets.
    Slicing, joining and storing are done here, so a plugin only names its fields.
    """

    def __init__(
        self, fields: Mapping[str, Array | Sequence[Array]], kernels: Kernels | None = None
    ) -> None:
        self._fields: dict[str, Array | Ragged] = {
            name: field if isinstance(field, np.ndarray | Ragged) else Ragged.pack(field)
            for name, field in fields.items()
        }
        lengths = {name: len(field) for name, field in self._fields.items()}
        if len(set(lengths.values())) != 1:
            raise HermlError(f"Every field needs one entry a set, but the lengths are {lengths}.")
        self._kernels = kernels
        self._view: _KernelView | None = None

    def __len__(self) -> int:
        return len(next(iter(self._fields.values())))

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __getitem__(self, index: slice | Array | Sequence[int]) -> "SetModels":
        if isinstance(index, str):
            raise TypeError(f"An index selects sets. For a field, call .field({index!r}).")
        chosen = np.atleast_1d(np.arange(len(self))[index])
        part = SetModels({name: f[chosen] for name, f in self._fields.items()}, self._kernels)
        if view := self._view:
            part._view = replace(view, rows=view.rows[chosen], columns=view.columns[chosen])
        return part

    def field(self, name: str) -> Any:
        """The named field: an array or a `Ragged`."""
        if name not in self._fields:
            raise HermlError(
                f"The method's parts do not fit together: one needs the field {name!r}, and the "
                f"part before it gives {', '.join(self._fields)}."
            )
        return self._fields[name]

    def floats(self, name: str) -> Any:
        """The named field as aligned float64 in C order, which is what compiled code can read."""
        field = self.field(name)
        if not isinstance(field, Ragged):
            return np.require(field, np.float64, ["C", "A"])
        values = field.values
        if values.dtype == np.float64 and values.flags.c_contiguous and values.flags.aligned:
            return field
        return Ragged.split(np.require(field.stacked(), np.float64, ["C", "A"]), field.lengths)

    def with_fields(self, fields: Mapping[str, Array | Sequence[Array]]) -> "SetModels":
        """These models and their kernels, with more fields. No kernel may read one of them."""
        extended = SetModels({**self._fields, **fields}, self._kernels)
        extended._view = self._view
        return extended

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """The kernels that these models offer."""
        return tuple(self._kernels.fields) if self._kernels else ()

    def kernels(
        self, columns: "SetModels", ctx: Context, names: Sequence[str] | None = None
    ) -> Floats:
        """The named kernels (default: all) with these sets as rows: (names, rows, columns)."""
        offered = self.kernel_names
        names = offered if names is None else names
        if self._kernels is None or not set(names) <= set(offered):
            raise HermlError(
                f"The method needs other kernels than its set modeler's: {list(offered)}."
            )
        ours, theirs = self._view, columns._view
        if ours and theirs and ours.matrices is theirs.matrices and (theirs.columns >= 0).all():
            layers = np.array([offered.index(name) for name in names])
            kept: Floats = ours.matrices[np.ix_(layers, ours.rows, theirs.columns)]
            return kept
        matrices = self._kernels(self, columns, names, ctx)
        expected = (len(names), len(self), len(columns))
        if np.shape(matrices) != expected or not np.isfinite(matrices).all():
            raise HermlError(f"The set modeler's kernels must be finite, of shape {expected}.")
        return np.require(matrices, np.float64, ["C", "A", "W"])

    def for_kernels(self, names: Iterable[str]) -> "SetModels":
        """These models with only the fields that the named kernels read: what a metric keeps."""
        reads = self._kernels.fields if self._kernels else {}
        fields = {field: self.field(field) for name in names for field in reads[name]}
        kept = SetModels(fields, self._kernels)
        kept._view = self._view
        return kept

    def with_kernels(self, anchors: Indices, ctx: Context, key: str | None = None) -> "SetModels":
        """These models with their kernels against `self[anchors]` computed once, for all slices.

        A host passes the sets that any fold trains on. With a `key`, `ctx.cached` may keep them.
        """
        done = self._view and (self._view.columns[anchors] >= 0).all()
        if done or not self.kernel_names or not len(anchors):
            return self
        shape = (len(self.kernel_names), len(self), len(anchors))
        require_within(
            ctx.memory_limit, 16.0 * np.prod(shape), "The kernels", "Train on fewer sets"
        )

        def compute() -> State:
            matrices = np.empty(shape)
            columns = self[anchors]
            matrices[:, anchors] = columns.kernels(columns, ctx)
            others = np.setdiff1d(np.arange(len(self)), anchors)
            if len(others):
                matrices[:, others] = self[others].kernels(columns, ctx)
            return {"matrices": matrices}

        state = compute() if key is None else ctx.cached(key, compute)
        positions = np.full(len(self), -1, dtype=np.intp)
        positions[anchors] = np.arange(len(anchors))
        whole = SetModels(self._fields, self._kernels)
        whole._view = _KernelView(state["matrices"], np.arange(len(self)), positions)
        return whole

    @classmethod
    def join(cls, tables: Sequence["SetModels"]) -> "SetModels":
        """The sets of several tables with the same fields, in order."""
        first = tables[0]
        fields: dict[str, Array | Sequence[Array]] = {
            name: [item for table in tables for item in table.field(name)]
            if isinstance(field, Ragged)
            else np.concatenate([table.field(name) for table in tables])
            for name, field in first._fields.items()
        }
        return cls(fields, first._kernels)

    def state(self) -> State:
        """The fields, as arrays alone."""
        return {
            name: {"values": field.stacked(), "lengths": field.lengths}
            if isinstance(field, Ragged)
            else field
            for name, field in self._fields.items()
        }

    @classmethod
    def restore(cls, state: State, kernels: Kernels | None = None) -> "SetModels":
        """The models that gave `state`. As the columns of a kernel, they need no `kernels`."""
        fields = {
            name: Ragged.split(**field) if isinstance(field, Mapping) else field
            for name, field in state.items()
        }
        return cls(fields, kernels)


def require_models(models: object, count: int, maker: str) -> SetModels:
    """What a part gave for `count` sets, checked."""
    if not isinstance(models, SetModels) or len(models) != count:
        given = f"{len(models)} entries" if isinstance(models, SetModels) else type(models).__name__
        raise HermlError(
            f"The {maker} must give SetModels with one entry for each of {count} sets, not {given}."
        )
    return models
