"""The two things that we read or write in an ONNX file's bytes, to do without the onnx package.

Both are key-value entries, which protobuf writes as field 1 and field 2, each after its length.
"""

import re
from pathlib import Path
from typing import Any

CROP_KEY = "herml.crop"
FIRST_VECTOR = "first-vector"  # as the option `output`: the first that has several values
_EXPORT_KEY = "herml.export"  # the first exports lack it
_LOCATION = re.compile(rb"\x0a\x08location\x12(?:([\x01-\x7f])|([\x80-\xff])([\x01-\x7f]))")
_METADATA_FIELD = 14


def side_files(model: Path) -> list[Path]:
    """The files in which the model keeps weights of its own."""
    content, names = model.read_bytes(), set()
    for match in _LOCATION.finditer(content):
        length = ord(match[1]) if match[1] else ord(match[2]) - 128 + 128 * ord(match[3])
        names.add(content[match.end() : match.end() + length].decode(errors="surrogateescape"))
    return [path for name in sorted(names) if (path := model.parent / name).is_file()]


def with_crop(model: bytes, crop: str) -> bytes:
    """The model, marked with the crop that it takes. Protobuf merges what is appended."""

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    return model + b"".join(
        field(_METADATA_FIELD, field(1, key.encode()) + field(2, value.encode()))
        for key, value in {CROP_KEY: crop, _EXPORT_KEY: "2"}.items()
    )


def recorded_scaling(session: Any) -> dict[str, str]:
    """The `mean` and `std` that the file of an ONNX Runtime session gives, or "" for each."""
    metadata = session.get_modelmeta().custom_metadata_map
    # The first exports were all run with 127.5. The very first are known only by their shapes.
    ends = [(end.name, end.shape[1:]) for end in (*session.get_inputs(), *session.get_outputs())]
    is_ours = CROP_KEY in metadata or ends == [("images", [3, 55, 47]), ("features", [160])]
    unstated = "127.5" if is_ours and _EXPORT_KEY not in metadata else ""
    return {name: metadata.get(f"herml.{name}", unstated) for name in ("mean", "std")}
