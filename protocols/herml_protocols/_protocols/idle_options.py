"""Options that would do nothing, and so are refused."""

from ..hookspecs import HermlError

GIVEN_SPLITS = "a splits file; drop them, or drop --splits"


def refuse_options(case: str, /, **given: object) -> None:
    """Each keyword is an option, and is true if the user gave it."""
    if names := [name for name, value in given.items() if value]:
        raise HermlError(f"The option(s) {', '.join(names)} cannot apply to {case}.")
