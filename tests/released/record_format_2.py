"""Writes `format-2/` with the released code. Never run it to make a test pass.

With commit 3b73f69 installed, and its extras video and onnx:

    PYTHONPATH=tests/support python tests/released/record_format_2.py
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import format_2_cases as cases
import herml_protocols
from format_2_cases import FOLDER
from herml_protocols import Gallery, Model
from herml_protocols._plugins import media_parts
from networks import write_sface
from record_release import write_lines
from stored_cases import TRAINED, lay_out


def record_case(name, case):
    if case.method:
        model = Model.fit(case.clips_of(TRAINED), case.method, **case.flags)
        if not case.has_strangers:
            model.save(FOLDER / f"{name}.herml")
            yield f"{name} model", cases.model_answers(model, case)
    gallery = Gallery(model) if case.method else Gallery(**case.flags)
    people, strangers = cases.enrolled(case)
    gallery.enroll(case.clips_of(people), strangers=case.clips_of(strangers) or None)
    gallery.save(FOLDER / f"{name}.gallery")
    yield f"{name} gallery", cases.gallery_answers(gallery, case)
    cases.edit(gallery, case)
    yield f"{name} edited", cases.gallery_answers(gallery, case)


def record():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    sface = write_sface(FOLDER)  # kept, as a model knows its weights by their bytes
    os.environ.update(HERML_WEIGHTS=str(sface.parent), HF_HUB_OFFLINE="1")
    # The release stores absolute paths of networks. These must open on any machine.
    relative = patch.object(Path, "absolute", lambda path: path)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), relative:
        os.environ["HF_HOME"] = folder
        lay_out(Path(folder))
        answers = {}
        for name, case in cases.CASES.items():
            answers.update(record_case(name, case))
    write_lines(FOLDER / "answers.json", answers)


if __name__ == "__main__":
    (onnx,) = (part for part in media_parts.ENCODERS if part.name == "onnx")
    is_release = any(option.default == "127.5" for option in onnx.options)
    assert is_release, f"{herml_protocols.__file__} is later than the release."
    record()
