"""Models, galleries and results that the release wrote open whole, and keep their scores."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import stored_cases as cases
from herml_protocols import Gallery, HermlError, Model, report
from stored_cases import CASES, STORED, assert_keeps
from synthetic import real_data


def _scores_alone(entry):
    """Thresholds may be calibrated anew, so they are not compared, and nor is what they decided."""
    decided = {"threshold", "same", "accuracy"} | (
        {"subject"} if entry.get("subject") is None else set()
    )
    return {key: value for key, value in entry.items() if key not in decided}


ANSWERS = json.loads((STORED / "answers.json").read_bytes(), object_hook=_scores_alone)
few_pairs = pytest.mark.filterwarnings(
    "ignore:tar@far.* cannot be measured", "ignore:There are too few training people"
)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    cases.lay_out(folder)
    return folder


@pytest.fixture(autouse=True)
def _among_the_inputs(inputs, monkeypatch):
    monkeypatch.chdir(inputs)


@pytest.fixture
def case(name, monkeypatch):
    for module in CASES[name].needs:
        pytest.importorskip(module)
    if CASES[name].flags.get("detector") == "yunet":
        monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))
    return CASES[name]


def load(kind, path):
    return kind.load(path, plugins=cases.PLUGINS)


@pytest.mark.parametrize("name", cases.MODEL_FILES)
def test_a_model_answers_as_it_did(name, case):
    answers = cases.model_answers(load(Model, STORED / f"{name}.herml"), case)
    assert_keeps(answers, ANSWERS[f"{name} model"], case.tolerance)


@pytest.mark.parametrize("name", CASES)
def test_a_gallery_answers_as_it_did_and_can_be_edited_and_saved(name, case, tmp_path):
    gallery = load(Gallery, STORED / f"{name}.gallery")
    assert_keeps(cases.model_answers(gallery.model, case), ANSWERS[f"{name} model"], case.tolerance)
    assert_keeps(cases.gallery_answers(gallery, case), ANSWERS[f"{name} gallery"], case.tolerance)
    edited = ANSWERS[f"{name} edited"]
    assert_keeps(cases.edited_answers(gallery, case), edited, case.tolerance)

    gallery.save(tmp_path / "again")
    again = load(Gallery, tmp_path / "again")
    assert again.people == edited["people"]
    assert_keeps(cases.gallery_answers(again, case)["identify"], edited["identify"], case.tolerance)
    assert_keeps(cases.model_answers(again.model, case), ANSWERS[f"{name} model"], case.tolerance)


@pytest.mark.parametrize("name", ["herml", "pixels", "haar"])
def test_a_gallery_knows_its_model_and_its_clips(name, case, tmp_path):
    path = shutil.copy(STORED / f"{name}.gallery", tmp_path)
    with Gallery.editing(path, Model.load(STORED / f"{name}.herml")) as gallery:
        assert gallery.enroll(cases.clips_of(case, cases.TRAINED)) == {}
    assert Gallery.load(path).people == ANSWERS[f"{name} gallery"]["people"]


def test_an_empty_gallery_can_be_filled():
    gallery, case = Gallery.load(STORED / "empty.gallery"), CASES["herml"]
    assert gallery.people == {}
    with pytest.raises(HermlError, match="empty"):
        gallery.identify(cases.probes_of(case.clips))
    gallery.enroll(cases.clips_of(case, [*cases.TRAINED, cases.UNTRAINED]))
    assert_keeps(cases.gallery_answers(gallery, case), ANSWERS["herml gallery"])


@pytest.mark.parametrize("name", ["onnx"])
def test_a_model_is_told_where_its_network_went(name, case, tmp_path):
    moved = shutil.copy("net.onnx", tmp_path / "moved.onnx")
    model = Model.load(STORED / "onnx.herml", encoder=str(moved))
    assert_keeps(cases.model_answers(model, case), ANSWERS["onnx model"], case.tolerance)


@pytest.mark.parametrize("name", ["dcrl"])
@pytest.mark.parametrize("exported_by", ["the release", "today's code"])
def test_dcrls_exported_network_scores_as_it_did(name, case, exported_by, tmp_path):
    pytest.importorskip("cv2")
    network = tmp_path / "dcrl.onnx"
    if exported_by == "the release":  # which wrote the bytes that its gallery holds
        with np.load(STORED / "dcrl.gallery") as arrays:
            network.write_bytes(max((array.tobytes() for array in arrays.values()), key=len))
        assert hashlib.sha256(network.read_bytes()).hexdigest() == ANSWERS["export digest"]
    else:
        Gallery.load(STORED / "dcrl.gallery").model.export_encoder(network)
    assert_keeps(cases.export_answers(str(network)), ANSWERS["export"], case.tolerance)


@few_pairs
def test_a_plugin_written_for_the_release_runs_as_it_did(tmp_path):
    assert_keeps(cases.plugin_answers(tmp_path / "results"), ANSWERS["plugin run"])


@pytest.mark.filterwarnings("ignore:Held-out accuracy is poor", "ignore:The encoder has learned")
def test_a_plugin_written_for_the_release_fits_as_it_did():
    case = CASES["plugin"]
    model = Model.fit(cases.clips_of(case, cases.TRAINED), case.method, **case.flags)
    assert_keeps(cases.model_answers(model, case), ANSWERS["plugin model"])


@pytest.fixture(params=cases.RUNS)
def results(request, tmp_path):
    """A folder that the release's `run` filled, named after its protocol."""
    shutil.unpack_archive(STORED / f"{request.param}.zip", tmp_path / request.param)
    return tmp_path / request.param


def test_results_give_their_report(results, tmp_path):
    page = report(results, tmp_path / "report").read_text(encoding="utf-8")
    assert all(method in page for method in cases.RUNS[results.name])
    table = Path("tables", "results.csv")
    assert_keeps(cases.read_rows(tmp_path / "report" / table), cases.read_rows(results / table))


@few_pairs
def test_a_new_run_gives_the_same_figures(results):
    released = json.loads((results / "results.json").read_bytes())["results"]
    assert_keeps(cases.run_into(results / "again", results.name)["results"], released)
