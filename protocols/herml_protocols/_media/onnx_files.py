"""The two things that we read or write in an ONNX file's bytes, to do without the onnx package.

Both are key-value entries, which protobuf writes as field 1 and field 2, each after its length.
"""

import re
from pathlib import Path

CROP_KEY = "herml.crop"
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

    return model + field(_METADATA_FIELD, field(1, CROP_KEY.encode()) + field(2, crop.encode()))
