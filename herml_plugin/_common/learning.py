"""What all learners share."""

from herml_protocols.hookspecs import HermlError, Supervision


def require_both_kinds(supervision: Supervision) -> None:
    """Refuse training sets that lack genuine or impostor pairs, and name a way out."""
    try:
        supervision.require_both_kinds()
    except HermlError as error:
        raise HermlError(f"{error} The methods mean-cosine and msm need no training.") from None
