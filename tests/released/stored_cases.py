"""Each kind of stored state, and the questions that the release and today's code both answer.

Paths are relative to a folder that `lay_out` has filled.
"""

import csv
import inspect
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import frozen_plugin
from herml_protocols import Gallery, Model, run

STORED = Path(__file__).with_name("stored")
TRAINED = [f"p{number}" for number in range(6)]
UNTRAINED, NEWCOMER = "p6", "p7"
PEOPLE = [*TRAINED, UNTRAINED, NEWCOMER]
TAKES = 4  # the last is the probe
PLUGINS = [frozen_plugin]
# To a stand-in for a face network, a newcomer may look misfiled. The releases have no `force`.
FORCED = {"force": True} if "force" in inspect.signature(Gallery.enroll).parameters else {}


@dataclass(frozen=True)
class Case:
    method: str
    clips: str = "vectors"
    flags: dict = field(default_factory=dict)
    needs: tuple = ()
    takes: int = TAKES - 1
    tolerance: float = 1e-7


def _of_network(method, clips, *needs, tolerance=1e-4, **flags):
    return Case(method, clips, flags, ("onnxruntime", *needs), tolerance=tolerance)


_METHODS = (
    "herml herml-sgm herml-gmm mean-cosine mean-lda maxmd ahisd chisd ssdml itml msm dcc mda gda "
    "cdl lmkml sgm gmm dis-itml"
)
CASES = {method: Case(method) for method in _METHODS.split()} | {
    "identity-prior": Case("herml-sgm:prior=identity"),
    "float32": Case("herml-sgm:precision=float32", tolerance=1e-4),
    "log-euclidean": Case(
        "cdl:modeler=log-covariance,learner=log-centring,matcher=euclidean,distance=log-euclidean"
    ),
    "one-clip-each": Case("herml", takes=1),
    "normalize": Case("mean-lda", flags={"normalize": True}),
    "features": Case("mean-lda", "folders", {"features": "vectors"}),
    "pixels": Case("mean-cosine", "crops"),
    "small-pixels": Case("herml", "folders", {"size": "5x4", "equalize": False}),
    "haar": Case("mean-cosine", "photos", {"size": "8x8"}, ("cv2",)),
    "onnx": _of_network("mean-lda", "folders", encoder="net.onnx:order=bgr,mean=90+110+130,std=60"),
    "onnx-haar": _of_network("mean-cosine", "photos", "cv2", encoder="net.onnx"),
    "onnx-yunet": _of_network(
        "mean-cosine", "photos", "cv2", encoder="net.onnx", detector="yunet", tolerance=1e-3
    ),
    # Any method stores DCRL's network alike, and `dcrl-ge` adds 13,000 values for each set.
    "dcrl": _of_network("mean-cosine:encoder=dcrl,pretrain_epochs=2,epochs=0", "crops"),
    "plugin": Case("centred-ranges", "crops", {"plugins": PLUGINS}),
}
# A gallery holds its model, so only these have a model file too.
MODEL_FILES = ["herml", "pixels", "haar", "onnx", "plugin"]
RUNS = {"identification": ["mean-lda", "msm"], "verification": ["mean-cosine", "gda"]}


def assert_keeps(today, released, tolerance=1e-7, place="answers"):
    """Today's answer may have more keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_keeps(today[key], value, tolerance, f"{place}.{key}")
    elif isinstance(released, list):
        for position, pair in enumerate(zip(today, released, strict=True)):
            assert_keeps(*pair, tolerance, f"{place}[{position}]")
    elif isinstance(released, float):
        assert today == pytest.approx(released, rel=tolerance, abs=tolerance), place
    else:
        assert today == released, place


def lay_out(folder):
    """Write every take of every person, as each kind of clip."""
    shutil.copy(STORED / "net.onnx", folder)
    with np.load(STORED / "inputs.npz") as stored:
        inputs = dict(stored)
    for number, person in enumerate(PEOPLE):
        for take in range(TAKES):
            vectors, patterns, face = (
                inputs[kind][number, take] for kind in ("vectors", "patterns", "faces")
            )
            crops = patterns.repeat(8, axis=1).repeat(8, axis=2)
            np.save(_new(folder, clip("vectors", person, take)), vectors)
            np.save(_new(folder, clip("crops", person, take)), crops)
            for frame, crop in enumerate(crops):
                Image.fromarray(crop).save(
                    _new(folder, clip("folders", person, take), f"{frame}.png")
                )
            photo = Image.fromarray(face).resize((288, 288), Image.Resampling.BILINEAR)
            photo.save(_new(folder, clip("photos", person, take)))


def _new(*parts):
    Path(*parts).parent.mkdir(parents=True, exist_ok=True)
    return Path(*parts)


def clip(kind, person, take):
    return f"{kind}/{person}/{take}" + {"folders": "", "photos": ".bmp"}.get(kind, ".npy")


def clips_of(case, people):
    """What `fit` and `enroll` are given. Under `features`, only a tree has the files' keys."""
    clips = {p: [clip(case.clips, p, take) for take in range(case.takes)] for p in people}
    if "features" not in case.flags:
        return clips
    tree = Path("trees", "-".join(people))
    for path in (path for paths in clips.values() for path in paths):
        shutil.copytree(path, tree / Path(path).relative_to(case.clips), dirs_exist_ok=True)
    return tree


def probes_of(kind):
    return [clip(kind, person, TAKES - 1) for person in (TRAINED[0], UNTRAINED, NEWCOMER)]


def model_answers(model, case):
    probes = probes_of(case.clips)
    return {
        "summary": model.summary,
        "similarity": model.similarity(probes, probes).tolist(),
        "verify": [model.verify(*probes[:2], far=far) for far in (None, 0.4)],
    }


def gallery_answers(gallery, case):
    return {
        "people": gallery.people,
        "identify": gallery.identify(probes_of(case.clips), threshold=-1e9),
    }


def edited_answers(gallery, case):
    """Enrols one person, and removes another."""
    added = gallery.enroll(clips_of(case, [NEWCOMER]), **FORCED)
    gallery.remove(UNTRAINED)
    return {"added": added, **gallery_answers(gallery, case)}


def export_answers(network):
    """The scores of new models that are given DCRL's exported network, and no detector."""
    answers = {}
    for kind in ("crops", "photos"):
        case = Case("mean-cosine", kind)
        model = Model.fit(clips_of(case, TRAINED), case.method, encoder=network)
        answers[kind] = model.similarity(probes_of(kind), probes_of(kind)).tolist()
    return answers


def run_into(out, protocol):
    # The results record `jobs` and `memory`, which would otherwise be this machine's.
    flags = {"size": "6x6", "folds": 2, "cache": False, "jobs": 1, "memory": "4GB"}
    return run(protocol, "folders", RUNS[protocol], out=out, **flags)


def plugin_answers(out):
    methods = ["ranges", "centred-ranges:penalty=2"]
    results = run("last-take", "crops", methods, out=out, cache=False, plugins=PLUGINS)
    files = sorted(Path(out, "scores").rglob("*.csv"))
    return {
        "means": [row["mean"] for row in results["results"]],
        "chosen": [results["methods"][method]["folds"][0]["chosen"] for method in methods],
        "scores": [[float(row["score"]) for row in read_rows(file)] for file in files],
    }


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
