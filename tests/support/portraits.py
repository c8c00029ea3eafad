"""Real portraits and real networks, and scenes made from them. Tests skip without the data."""

from functools import cache

import numpy as np
from PIL import Image

from herml_protocols._media.clips import Clip, ReadLog
from herml_protocols._media.reader import Reader
from herml_protocols._plugins.host import Host
from herml_protocols._plugins.registry import Registry
from synthetic import real_data


def built(kind, spec):
    return Registry.load().choose(kind, spec).built


def tracks_of(source, **flags):
    reader = Reader.of(Host.of(flags))
    return sorted(reader.tracks(Clip("clip", source), ReadLog()), key=lambda track: track.start)


def real_network():
    scaling = "mean=123.675+116.28+103.53,std=58.395+57.12+57.375"
    return f"{real_data('models/MobileFaceNet.onnx')}:{scaling}"


@cache
def portraits():
    """The first 12 of LFW's people in whose first photo Haar's cascade finds just one face."""
    detector, found = built("detector", "haar:thorough=false"), []
    for folder in sorted(real_data("lfw-photos").iterdir())[:20]:
        with Image.open(min(folder.iterdir())) as stored:
            photo = stored.convert("RGB")
        if len(detector.find(np.asarray(photo))) == 1:
            found.append(photo)
    return found[:12]


def face_box(photo):
    (face,) = built("detector", "haar:thorough=false").find(np.asarray(photo))
    return face.left, face.top, face.left + face.width, face.top + face.height


def scene_with(photo, face_side, size):
    """A grey frame with the portrait's face at this size in its middle."""
    left, top, right, bottom = face_box(photo)
    scale = face_side / (right - left)
    resized = photo.resize((round(scale * photo.width),) * 2, Image.Resampling.LANCZOS)
    corner = (size[0] - scale * (left + right)) / 2, (size[1] - scale * (top + bottom)) / 2
    scene = Image.new("RGB", size, "grey")
    scene.paste(resized, tuple(map(round, corner)))
    return np.asarray(scene)


def write_sets(root, sets):
    """Each list of pictures as the one set of a person p0, p1, ..."""
    for person, pictures in enumerate(sets):
        (folder := root / f"p{person}" / "set").mkdir(parents=True)
        for number, picture in enumerate(pictures):
            picture.save(folder / f"{number}.png")
    return root
