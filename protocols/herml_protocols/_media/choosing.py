"""From the user's flags, over a protocol's or a model's settings, to a detector and an encoder."""

from collections.abc import Mapping
from typing import Any

from .._contracts.declarations import OptionValue
from .._plugins.host import Host
from .._plugins.recipes import Choice
from .._plugins.specs import parse_part, parse_spec
from ..hookspecs import Detector, Encoder, HermlError, State, warn

Defaults = Mapping[str, OptionValue]


def choose_detector(host: Host, defaults: Defaults) -> Choice[Detector]:
    name, given = parse_spec(host.flags.get("detector") or "auto")
    # Crops are all kept by default, but a limit that the user gives holds for every clip.
    limit = {"max_crops": given["max_frames"]} if "max_frames" in given else {}
    return host.registry.settle("detector", name, {**limit, **given}, defaults)


def choose_encoder(host: Host, defaults: Mapping[str, Defaults], usual: str) -> Choice[Encoder]:
    """`defaults` are by the encoder's name. `--size` and `--equalize` are options of `pixels`."""
    name, given = parse_part("encoder", host.flags.get("encoder") or usual)
    name, size = host.registry.find("encoder", name).name, host.flags.get("size")
    flags: dict[str, Any] = {
        "size": "x".join(map(str, size)) if isinstance(size, tuple) else size,
        "equalize": host.flags.get("equalize"),
    }
    flags = {option: value for option, value in flags.items() if value is not None}
    if flags and name != "pixels":
        raise HermlError(f"--size and --equalize belong to the pixel encoder; {name} sets its own.")
    if twice := sorted(flags.keys() & given.keys()):
        raise HermlError(f"Give {twice[0]} once: as a flag, or as the encoder's option.")
    return host.registry.settle("encoder", name, {**flags, **given}, defaults.get(name))


def recall_encoder(host: Host, stored: State) -> Choice[Encoder]:
    """A model's. Flags may change only where its files are."""
    fitted = host.registry.restore("encoder", stored)
    encoder = choose_encoder(host, {fitted.part.name: fitted.options}, fitted.part.name)
    changed = [
        f"{option.name}={fitted.options[option.name]}"
        for option in fitted.part.options
        if encoder.part is fitted.part and not option.is_path
        if encoder.options[option.name] != fitted.options[option.name]
    ]
    if encoder.part is not fitted.part or changed:
        raise HermlError(
            f"The model was fitted with --encoder {fitted.part.name}"
            f"{':' * bool(changed)}{','.join(changed)}, which it remembers. Drop the flags. "
            "To change a gallery's encoder, enrol everyone again with --replace-model."
        )
    return encoder


def recall_detector(host: Host, stored: State, cut_faces: bool) -> Choice[Detector]:
    """A model's, with the user's options. `cut_faces` is whether it was used in training."""
    if not host.flags.get("detector"):
        return host.registry.restore("detector", stored)
    was = stored["options"]
    before = was.get("finder", stored["name"])
    lasting = {name: was[name] for name in was.keys() & {"thorough", "best_frames"}}
    if before in ("haar", "yunet"):
        lasting["finder"] = before
    now = choose_detector(host, lasting)
    after = now.options.get("finder", now.part.name)
    if cut_faces and after not in (before, "none") and before != "none":
        raise HermlError(
            f"The model's faces were cut by {before}, and {after} cuts them otherwise. Drop "
            f"--detector, or fit and enrol again with {after}."
        )
    if stored["name"] == "auto" and now.options.get("thorough", False) > was["thorough"]:
        warn(
            "The model took all small pictures whole, and thorough=true cuts faces out of some, so "
            "their scores may be lower. Drop that option, or fit and enrol again with it."
        )
    return now
