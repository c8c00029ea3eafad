import numpy as np
import pytest
from PIL import Image

from herml_protocols import HermlError, run
from portraits import portraits, real_network
from standins import write_rows
from synthetic import measure, real_data


def write_lfw(root, folds=3, pairs=4):
    rows, keys = [(folds, pairs)], []
    for fold in range(folds):
        names = [f"Al_{'abc'[fold]}{'klmnop'[k]}" for k in range(pairs)]
        rows += [(name, 1, 12) for name in names]
        rows += [(name, 1, other, 12) for name, other in zip(names, np.roll(names, 1), strict=True)]
        keys += [f"{name}/{name}_{number:04}" for name in names for number in (1, 12)]
    write_rows(root / "pairs.txt", rows, "\t")
    features = np.random.default_rng(0).normal(size=(len(keys), 8))
    np.savez(root / "lfw.npz", features=features, set_id=keys, subject=[k[:5] for k in keys])
    return root / "lfw.npz"


def listed(plan):
    keys = np.array(plan.dataset.keys)
    return [(keys[t.pairs].tolist(), t.same.tolist()) for f in plan.folds for t in f.tests.values()]


@pytest.mark.filterwarnings("ignore:Some sets occur")
def test_the_ten_real_folds():
    pairs = real_data("protocol-files/lfw/pairs.txt")
    results = run("lfw", real_data("lfw-mobilefacenet.npz"), "mean-cosine", splits=pairs)
    accuracy = measure(results, "accuracy")
    assert accuracy["mean"] == pytest.approx(0.9908, abs=0.0015)
    assert (len(accuracy["folds"]), results["partial"]) == (10, False)


@pytest.mark.parametrize(("separator", "header"), [(",", True), (";", False), (" ", False)])
def test_the_list_as_people_save_it(separator, header, tmp_path, plan):
    data, path = write_lfw(tmp_path), tmp_path / "pairs.txt"
    clean = listed(plan("lfw", data))
    assert clean[0][0][4] == ["Al_ak/Al_ak_0001", "Al_an/Al_an_0012"]
    lines = path.read_text().replace("\t", separator).splitlines()[not header :]
    path.write_text("\ufeffLFW pairs\r\n" + f"{separator}\r\n\r\n".join(lines))
    assert listed(plan("lfw", data)) == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:-1], "cut short"),
        (lambda rows: rows[:-8], "promises 3 of 4"),
        (lambda rows: [rows[0], *sorted(rows[1:])], "sorted"),
        (lambda rows: [*rows, "Al_ak one 2"], "line 26: expected a name"),
        (lambda rows: [row.replace("12", "13") for row in rows], "photo.s. missing"),
    ],
)
def test_a_faulty_list_is_named(change, message, tmp_path, plan):
    data, path = write_lfw(tmp_path), tmp_path / "pairs.txt"
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(HermlError, match=message):
        plan("lfw", data)


@pytest.mark.filterwarnings("ignore:.*several faces|Accuracy is not")
def test_the_subject_of_a_photo_is_the_central_face(tmp_path, monkeypatch):
    monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))
    *photos, bystander = portraits()[:4]
    for name, photo in zip("ABC", photos, strict=True):
        crowded = Image.new("RGB", (1100, 500), "grey")
        crowded.paste(bystander.resize((500, 500)), (0, 0))
        crowded.paste(photo.resize((200, 200)), (450, 150))
        (folder := tmp_path / "lfw" / name).mkdir(parents=True)
        photo.save(folder / f"{name}_0001.jpg")
        crowded.save(folder / f"{name}_0002.jpg")
    rows = [(name, 1, 2) for name in "ABC"] + [(a, 2, b, 2) for a, b in ("AB", "BC", "CA")]
    write_rows(tmp_path / "pairs.txt", rows)
    results = run("lfw", tmp_path, "mean-cosine", encoder=real_network())
    assert measure(results, "auc")["mean"] == pytest.approx(1)
