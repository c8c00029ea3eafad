import shutil

import numpy as np
import pytest

from herml_protocols import HermlError, HermlWarning, run
from herml_protocols._media import images
from standins import frames_of, write_cox, write_features, write_frames
from synthetic import real_data


@pytest.fixture
def cox(tmp_path):
    return write_cox(tmp_path / "cox")


def test_the_real_partitions(tmp_path, plan):
    lists = real_data("protocol-files/cox")
    ids = (lists / "v2v_sub_id_list.csv").read_text().split()[1::2]
    features = write_features(tmp_path, {f"cam{c}/{each}": each for c in "123" for each in ids})
    drawn = plan("cox", lists, features=features)
    people, keys = np.array(drawn.dataset.people), np.array(drawn.dataset.keys)
    assert (len(drawn.folds), drawn.missing) == (10, [])
    assert drawn.official
    for fold in drawn.folds:
        assert (len(fold.train), len(set(people[fold.train]))) == (900, 300)
        assert not fold.supervision.same_people
        for name, test in fold.tests.items():
            assert [key[3] for key in keys[test.gallery]] == [name[4]] * 700
            assert [key[3] for key in keys[test.probes]] == [name[5]] * 700
            assert not set(people[test.probes]) & set(people[fold.train])
    assert "201104220073" in people[drawn.folds[0].train]
    assert "201104220020" in people[drawn.folds[0].tests["COX-12"].probes]


def test_end_to_end_at_the_papers_size(cox, run_three):
    results, rates = run_three("cox", cox / "data1/face_32_40", "rank1", folds=1)
    assert (len(rates), min(rates)) == (18, 1)
    assert results["methods"]["herml"]["encoder"]["options"] == {"size": "32x40", "equalize": True}
    assert results["partial"]


def test_every_problem_is_reported_at_once_and_a_partial_copy_runs_on_request(cox):
    lists = cox / "test_file/V2V_partitions"
    shutil.rmtree(cox / "data1/face_32_40/video/cam2/201103180003")
    good = (lists / "test_sub_list.csv").read_text()
    (lists / "test_sub_list.csv").write_text("1,2,99\n" + ",".join(map(str, range(1, 15))))
    with pytest.raises(HermlError) as refusal:
        run("cox:partial=true", cox)
    for problem in ("line 1: '99' is no position", "Trial 2 both trains", "cam2/201103180003"):
        assert problem in str(refusal.value)
    (lists / "test_sub_list.csv").write_text(good)
    with pytest.raises(HermlError, match="cox:partial=true"):
        run("cox", cox)
    with pytest.warns(HermlWarning, match="partial. 1 video"):
        assert run("cox:partial=true", cox, "msm")["data"]["sets"] == 41


@pytest.mark.parametrize("separator", [";", "\t", " ", " , "])
def test_lists_as_spreadsheets_save_them(separator, cox, plan):
    def trials():
        return [fold.train.tolist() for fold in plan("cox", cox).folds]

    clean = trials()
    for path in (cox / "test_file/V2V_partitions").iterdir():
        text = path.read_text().replace(",", separator).replace("\n", f"{separator}\r\n\r\n")
        path.write_text("\ufeffTable 1\r\n" + text)
    assert trials() == clean


def test_a_size_that_cannot_fit_is_refused_before_any_image_is_read(cox, monkeypatch):
    monkeypatch.setattr(images, "open_image", None)
    for method in ("herml", "herml-sgm", "mean-cosine"):
        with pytest.raises(HermlError, match=r"would take about .* smaller --size"):
            run("cox", cox, method, size="4000x4000", memory="8GB")
    with pytest.raises(HermlError, match=r"Whitening 40,000 values .* --encoder, or --features"):
        run("cox", cox, size="200x200", memory="8GB")


@pytest.mark.parametrize(("task", "names"), [("s2v", "S1 S2 S3"), ("v2s", "1S 2S 3S")])
def test_stills_against_video(task, names, cox, plan):
    with pytest.raises(HermlError, match=r"14 still\(s\) missing"):
        plan(f"cox:task={task}", cox)
    for person in (path.name for path in cox.glob("data1/face_32_40/video/cam1/*")):
        frames = frames_of("still", person, 1, (40, 32))
        write_frames(cox / "data1/face_32_40/still", frames, f"{person}_{{}}.bmp")
    drawn = plan(f"cox:task={task}", cox)
    keys, fold = np.array(drawn.dataset.keys), drawn.folds[0]
    assert list(fold.tests) == [f"COX-{name}" for name in names.split()]
    for test in fold.tests.values():
        stills = test.gallery if task == "s2v" else test.probes
        assert [key[:5] for key in keys[stills]] == ["still"] * 7
    assert len(fold.train) == 7 * 4
    results = run(f"cox:task={task}", cox, ["herml", "mean-cosine"], folds=1, size="8x10")
    assert [row["mean"] for row in results["results"] if row["measure"] == "rank1"] == [1] * 6
