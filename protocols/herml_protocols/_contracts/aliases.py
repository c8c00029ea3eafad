"""Second names for the fields of keyword-only dataclasses."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Record = TypeVar("Record")


def with_alias(alias: str, name: str, key: str = "") -> Callable[[type[Record]], type[Record]]:
    """`alias` becomes a keyword and an attribute for the field `name`, or for its entry `key`.

    It is no field itself, since `dataclasses.replace` would then pass a stale value under one name.
    """

    def decorate(kind: Any) -> Any:
        init, signature = kind.__init__, inspect.signature(kind.__init__)

        def construct(self: Any, **fields: Any) -> None:
            if alias in fields:
                value = fields.pop(alias)
                fields[name] = {**fields.get(name, {}), key: value} if key else value
            init(self, **fields)

        def read(self: Any) -> Any:
            return getattr(self, name).get(key, {}) if key else getattr(self, name)

        keywords = [*signature.parameters.values(), signature.parameters[name].replace(name=alias)]
        vars(construct)["__signature__"] = signature.replace(parameters=keywords)
        kind.__init__ = construct
        setattr(kind, alias, property(read, doc=f"Another name for `{name}{key and [key]}`."))
        return kind

    return decorate
