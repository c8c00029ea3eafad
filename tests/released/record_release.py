"""Writes `stored/` with the released code. Never run it to make a test pass.

With commit 3432eeb installed (`git worktree add ../release 3432eeb`):

    python tests/released/record_release.py    # with the extras video and dcrl, and YuNet
"""

import contextlib
import hashlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

import herml_protocols
import stored_cases as cases
from herml_protocols import Gallery, Model
from stored_cases import STORED

RELEASE = "3432eeb"


def write_lines(path, entries):
    """JSON with one line for each entry."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def drawn_face(look, random):
    """A cartoon that both detectors take for a face."""
    picture = Image.new("RGB", (288, 288), (90, 110, 130))
    x, y = 144 + random.integers(-15, 16, 2)
    eyes, mouth, hair, skin = 23 + 7 * look[0], 16 + 12 * look[1], 20 + 60 * look[2], 40 * look[3:]
    ovals = [(0, -20, 68, 78, [hair] * 3), (0, 0, 60, 80, np.add((200, 165, 135), skin))]
    for side in (-eyes, eyes):
        ovals += [
            (side, -16, 17, 10, (160, 120, 100)),
            (side, -30, 17, 3, (60, 40, 30)),
            (side, -15, 7, 6, (30, 25, 25)),
        ]
    ovals += [(0, 19, 12, 4, (140, 95, 80)), (0, 44, mouth, 6, (140, 70, 70))]
    for across, down, width, height, colour in ovals:
        box = x + across - width, y + down - height, x + across + width, y + down + height
        ImageDraw.Draw(picture).ellipse(box, tuple(map(int, colour)))
    return np.array(picture.filter(ImageFilter.GaussianBlur(1)).reduce(4))


def write_inputs():
    """Stored, and not drawn again by the tests, as NumPy's random streams may change."""
    random, sets = np.random.default_rng(0), (len(cases.PEOPLE), cases.TAKES)
    looks = random.normal(1, 1, (sets[0], 1, 1, 8)) + random.normal(0, 0.4, (*sets, 1, 8))
    motions = random.normal(size=(*sets, 12, 2)) @ random.normal(0, 0.5, (sets[0], 1, 2, 8))
    patterns = random.uniform(40, 215, (sets[0], 1, 1, 6, 6, 3))
    faces = [[drawn_face(look, random) for _ in range(sets[1])] for look in random.random((8, 6))]
    np.savez_compressed(
        STORED / "inputs.npz",
        vectors=random.normal(looks + motions, 0.3).astype(np.float32),
        patterns=random.normal(patterns, 25, (*sets, 4, 6, 6, 3)).clip(0, 255).astype(np.uint8),
        faces=faces,
    )


def write_network():
    """A face network's input, 112x112 RGB, and the means of its 27 blocks as the vector."""
    import onnx

    text = """<ir_version: 7, opset_import: ["" : 11]>
        blocks (float[n, 3, 112, 112] images) => (float[n, 27] vectors) {
            means = AveragePool <kernel_shape = [37, 37], strides = [37, 37]> (images)
            vectors = Flatten (means)
        }"""
    onnx.save(onnx.parser.parse_model(text), STORED / "net.onnx")


def record_case(name, case):
    model = Model.fit(cases.clips_of(case, cases.TRAINED), case.method, **case.flags)
    gallery = Gallery(model)
    gallery.enroll(cases.clips_of(case, [*cases.TRAINED, cases.UNTRAINED]))
    gallery.save(STORED / f"{name}.gallery")
    if name == "dcrl":  # the file is large, and the gallery holds the same bytes
        model.export_encoder("dcrl.onnx")
        yield "export digest", hashlib.sha256(Path("dcrl.onnx").read_bytes()).hexdigest()
        yield "export", cases.export_answers("dcrl.onnx")
    if name in cases.MODEL_FILES:
        model.save(STORED / f"{name}.herml")
    if name == "herml":
        Gallery(model).save(STORED / "empty.gallery")
    yield f"{name} model", cases.model_answers(model, case)
    yield f"{name} gallery", cases.gallery_answers(gallery, case)
    yield f"{name} edited", cases.edited_answers(gallery, case)


def record_stored():
    shutil.rmtree(STORED, ignore_errors=True)
    STORED.mkdir()
    write_inputs()
    write_network()
    # The release stores absolute paths of networks and features. These must open on any machine.
    relative = patch.object(Path, "absolute", lambda path: path)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), relative:
        cases.lay_out(Path(folder))
        answers = {"plugin run": cases.plugin_answers("plugin-results")}
        for name, case in cases.CASES.items():
            answers.update(record_case(name, case))
        for protocol in cases.RUNS:
            cases.run_into(protocol, protocol)
            shutil.make_archive(str(STORED / protocol), "zip", protocol)
    write_lines(STORED / "answers.json", answers)


if __name__ == "__main__":
    source = Path(herml_protocols.__file__).parent
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=source, text=True)
    assert commit.startswith(RELEASE), f"{source} is not the release."
    record_stored()
