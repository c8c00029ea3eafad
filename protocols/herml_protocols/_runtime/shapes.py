"""Whether stored JSON has the keys and types that its reader needs."""

from typing import Any

NUMBER = (int, float)


def misfit(value: Any, shape: Any, where: str = "") -> str | None:
    """The first place where the value departs from the shape, in words.

    A shape is a type, `None`, a tuple of alternatives, `[the shape of each item]`, `{str: the shape
    of each value}`, or a dict of shapes by key. A key that ends in `?` may be absent.
    """
    wrong = f"{where or 'its content'} has the wrong type"
    if isinstance(shape, tuple):
        faults = [misfit(value, each, where) for each in shape]
        return faults[0] if all(faults) else None
    if not isinstance(shape, list | dict):
        return None if isinstance(value, shape or type(None)) else wrong
    if not isinstance(value, type(shape)):
        return wrong
    if isinstance(shape, list):
        shapes = dict.fromkeys(range(len(value)), shape[0])
    elif str in shape:
        shapes = dict.fromkeys(value, shape[str])
    else:
        if absent := [key for key in shape if key[-1] != "?" and key not in value]:
            return f"{where}/{absent[0]} is missing"
        shapes = {name: shape[key] for key in shape if (name := key.rstrip("?")) in value}
    found = (misfit(value[key], each, f"{where}/{key}") for key, each in shapes.items())
    return next(filter(None, found), None)
