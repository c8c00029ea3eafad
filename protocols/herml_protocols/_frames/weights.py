"""Where pretrained weights come from."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from .._contracts.extras import require_extra
from ..hookspecs import HermlError

YUNET = "face_detection_yunet_2023mar.onnx", "opencv/face_detection_yunet"
SFACE = "face_recognition_sface_2021dec.onnx", "opencv/face_recognition_sface"


def find_weights(folder: str, name: str, repository: str | None = None) -> Path:
    """The file in the named folder or else in `HERML_WEIGHTS`; with neither, from Hugging Face."""
    advice = (
        f"Put {name} in a folder, and give that as the option weights=FOLDER or as HERML_WEIGHTS."
    )
    folders = [each for each in (folder, os.environ.get("HERML_WEIGHTS")) if each]
    for each in folders:
        if Path(each, name).is_file():
            return Path(each, name)
    if folder or repository is None:
        raise HermlError(f"The weights are not in {' or '.join(folders) or 'any folder'}. {advice}")
    hub = require_extra("huggingface_hub", "video", "Downloading weights")
    try:
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # the client's errors, and its HTTP library's, share no base
        raise HermlError(
            f"Could not download {name} from {repository} ({type(error).__name__}). {advice}"
        ) from None


def fingerprint(paths: Iterable[Path]) -> str:
    """A digest of the files' content."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
