"""The kernel of a set model that has just one."""

import numpy as np

from herml_protocols.hookspecs import Context, Floats, HermlError, SetModels, warn


def kernel_of(rows: SetModels, columns: SetModels, ctx: Context) -> Floats:
    if len(rows.kernel_names) != 1:
        raise HermlError(
            f"The learner takes one kernel, and the set modeler has {list(rows.kernel_names)}. "
            "Choose another modeler, or set its option statistics."
        )
    matrix: Floats = rows.kernels(columns, ctx)[0]
    return matrix


def warn_if_flat(models: SetModels) -> None:
    if models.kernel_names == ("covariance",) and not np.median(models.floats("spread")):
        warn("Most training sets have one frame, or no spread, so their covariances tell nothing.")


def anchors_of(models: SetModels) -> SetModels:
    return models.for_kernels(models.kernel_names)


def centred(kernel: Floats) -> Floats:
    """H K H: the kernel of the sets about their mean."""
    columns: Floats = kernel - kernel.mean(axis=0)
    columns -= columns.mean(axis=1, keepdims=True)
    return columns
