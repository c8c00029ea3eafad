import csv
import shutil

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

from herml_protocols import HermlError, HermlWarning, report, run
from portraits import built, portraits, real_network
from standins import write_ijb, write_rows
from synthetic import measure, people_sets, real_data, write_npz


@pytest.fixture
def ijb(tmp_path):
    return write_ijb(tmp_path / "IJBC")


def rates(root, spec="ijbc", method="media-pool", **options):
    results = run(spec, root, method, **{"features": root / "features.npy", **options})
    return {row["measure"]: row["folds"] for row in results["results"]}


def pooled_by_hand(root, name):
    listed = np.loadtxt(root / f"meta/{name}_face_tid_mid.txt", int, usecols=(1, 2))
    scores = np.loadtxt(root / f"meta/{name}_name_5pts_score.txt", usecols=11)
    features, vectors = np.load(root / "features.npy") * scores[:, None], {}
    for template in set(listed[:, 0]):
        media = set(listed[listed[:, 0] == template, 1])
        total = sum(features[listed[:, 1] == medium].mean(axis=0) for medium in media)
        vectors[template] = total / np.linalg.norm(total)
    return vectors


def best_share(right, wrong, rate):
    """The most credit that any threshold accepts, while it accepts at most `rate` of `wrong`."""
    scores, credit = right
    allowed = [t for t in [*np.unique(scores), np.inf] if np.mean(wrong >= t) <= rate]
    return np.mean((scores >= min(allowed)) * credit)


def verified_by_hand(scores, same):
    genuine, impostors = scores[same], scores[~same]
    errors = [(np.mean(impostors >= t), np.mean(genuine < t)) for t in np.unique(scores)[::-1]]
    return {
        "auc": np.mean((np.sign(genuine[:, None] - impostors) + 1) / 2),
        "eer": np.mean(min(errors, key=lambda both: abs(both[0] - both[1]))),
        **{f"tar@far={r}": best_share((genuine, 1), impostors, r) for r in (0.1, 0.01, 1e-3, 1e-4)},
    }


def searched_by_hand(vectors, gallery, probes):
    scores = np.array([[vectors[p] @ vectors[g] for g in gallery] for p in probes])
    people, hits = list(gallery.values()), {1: [], 5: []}
    known = np.isin(list(probes.values()), people)
    for row, person in zip(scores[known], np.array(list(probes.values()))[known], strict=True):
        own = row[people.index(person)]
        places = np.sum(row > own) + 1 + np.arange(np.sum(row == own))
        for rank, found in hits.items():
            found.append(np.mean(places <= rank))
    best = scores.max(axis=1)
    return {f"rank{rank}": np.mean(found) for rank, found in hits.items()} | {
        f"tpir@fpir={rate}": best_share((best[known], np.array(hits[1])), best[~known], rate)
        for rate in (0.1, 0.01)
    }


def subjects(path):
    with path.open() as file:
        return {int(row["TEMPLATE_ID"]): row["SUBJECT_ID"] for row in csv.DictReader(file)}


@pytest.mark.parametrize(("name", "seed"), [("ijbb", 0), ("ijbc", 1)])
def test_every_measure_equals_an_oracle_with_ties(name, seed, tmp_path):
    root = write_ijb(tmp_path / "data", name, seed=seed)
    vectors = pooled_by_hand(root, name)
    pairs = np.loadtxt(root / f"meta/{name}_template_pair_label.txt", int)
    scores = np.array([vectors[first] @ vectors[second] for first, second, _ in pairs])
    assert np.sum(scores == 1) > 100
    ours = rates(root, name, out=tmp_path / "out")
    (saved,) = (tmp_path / "out/scores/media-pool").glob("*1_1-fold1.npy")
    assert_allclose(np.load(saved), scores, atol=1e-12)

    expected = {k: [v] for k, v in verified_by_hand(scores.round(12), pairs[:, 2] == 1).items()}
    probes = subjects(root / f"meta/{name}_1N_probe_mixed.csv")
    for path in sorted(root.glob("meta/*gallery*")):
        for key, rate in searched_by_hand(vectors, subjects(path), probes).items():
            expected.setdefault(key, []).append(rate)
    assert ours.keys() == expected.keys()
    for key in expected:
        assert_allclose(ours[key], expected[key], atol=1e-9, err_msg=key)


def test_joined_galleries_are_a_closed_set(ijb):
    ours = rates(ijb, "ijbc:joined=true")
    gallery = {k: v for path in ijb.glob("meta/*gallery*") for k, v in subjects(path).items()}
    vectors, probes = pooled_by_hand(ijb, "ijbc"), subjects(ijb / "meta/ijbc_1N_probe_mixed.csv")
    hits = []
    for probe, person in probes.items():
        scores = np.array([vectors[probe] @ vectors[each] for each in gallery])
        hits.append(np.mean(np.array(list(gallery.values()))[scores == scores.max()] == person))
    assert ours["rank1"] == pytest.approx([np.mean(hits)])
    assert "tpir@fpir=0.1" not in ours


def test_the_real_galleries(tmp_path, plan):
    meta = shutil.copytree(
        real_data("protocol-files/ijbc"), tmp_path / "meta", copy_function=shutil.copyfile
    )
    meta.chmod(0o700)
    enrolled = {k: v for path in sorted(meta.iterdir()) for k, v in subjects(path).items()}
    probes = {10**6 + number: person for number, person in enumerate(enrolled.values())}
    write_rows(
        meta / "ijbc_1N_probe_mixed.csv", [("TEMPLATE_ID", "SUBJECT_ID"), *probes.items()], ","
    )
    write_rows(meta / "ijbc_face_tid_mid.txt", ((f"{t}.jpg", t, t) for t in enrolled | probes))
    np.save(tmp_path / "f.npy", np.ones((2 * len(probes), 2)))
    drawn = plan("ijbc:partial=true", tmp_path, features=tmp_path / "f.npy")
    people = np.array(drawn.dataset.people)
    galleries = [set(people[fold.tests["IJB-C 1:N"].gallery]) for fold in drawn.folds]
    assert [len(each) for each in galleries] == [1772, 1759]
    assert galleries[0].isdisjoint(galleries[1])


@pytest.mark.parametrize("separator", [";", "\t", ",", "  "])
def test_lists_as_spreadsheets_save_them(separator, ijb):
    clean = rates(ijb)
    for path in ijb.glob("meta/*"):
        text = path.read_text().replace(" " if path.suffix == ".txt" else ",", separator)
        path.write_text("\ufeffThe list\r\n" + text.lower().replace("\n", "\r\n\r\n"))
    assert rates(ijb) == clean


def test_hdf5_gives_what_npy_does(ijb):
    with h5py.File(ijb / "f.h5", "w") as file:
        file["group/embeddings"] = np.load(ijb / "features.npy")
    assert rates(ijb, features=ijb / "f.h5") == rates(ijb)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("template_pair_label", lambda rows: [*rows, "1 2"], "line 14401: expected template"),
        ("template_pair_label", lambda rows: [*rows, "1 2 3"], "pair 14,401 ends in 3"),
        ("template_pair_label", lambda rows: [*rows, "1 99999 0"], "template.*missing.*99999"),
        ("name_5pts_score", sorted, "must be in one order"),
        ("name_5pts_score", lambda rows: rows[1:], "name_5pts_score.txt has .* rows, and"),
        ("name_5pts_score", lambda rows: [*rows[:-1], rows[-1].replace("38.3", "nan")], "line 829"),
    ],
)
def test_a_faulty_list_is_named(name, change, message, ijb):
    path = ijb / f"meta/ijbc_{name}.txt"
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(HermlError, match=message):
        rates(ijb)


def test_a_matrix_of_another_shape_is_refused(ijb):
    np.save(ijb / "features.npy", np.load(ijb / "features.npy").T)
    with pytest.raises(HermlError, match="Transpose it"):
        rates(ijb)


def test_without_the_1n_lists_only_the_pairs_run(ijb):
    (ijb / "meta/ijbc_1N_probe_mixed.csv").unlink()
    with pytest.warns(HermlWarning, match="1:N is not run, for lack of ijbc_1N_probe_mixed"):
        assert "rank1" not in rates(ijb)


def test_the_command_lists_each_problem_on_a_line(ijb, herml):
    (ijb / "meta/ijbc_1N_gallery_G2.csv").unlink()
    done = herml("run", "ijbc", ijb, "--features", ijb / "features.npy")
    assert done.err.splitlines()[1] == "- ijbc_1N_gallery_G2.csv is missing."


@pytest.mark.usefixtures("real_plots")
def test_in_a_joint_table_the_dataset_is_marked_partial_and_not_the_method(ijb, tmp_path):
    rates(ijb, "ijbc:joined=true", out=tmp_path / "a")
    data = write_npz(tmp_path / "own.npz", *people_sets())
    run("identification", data, "media-pool", folds=1, out=tmp_path / "b")
    report([tmp_path / "a", tmp_path / "b"], tmp_path, columns="rank1")
    header, _, row = (tmp_path / "tables/results.md").read_text().splitlines()
    assert header == "| Method (%) | IJBC (partial), IJB-C 1:N: Rank-1 | own: Rank-1 |"
    assert row.startswith("| media-pool |")


def test_a_method_that_learns_needs_train_and_is_fitted_without_the_tests(ijb, tmp_path):
    with pytest.raises(HermlError, match="--train DATA"):
        rates(ijb, method="herml")
    train = write_npz(tmp_path / "train.npz", *people_sets(people=12, dimension=4))

    def saved_scores(out):
        rates(ijb, method="herml", train=train, out=tmp_path / out)
        return np.load(next((tmp_path / out).glob("scores/herml/*1_1-fold1.npy")))

    before, features = saved_scores("a"), np.load(ijb / "features.npy")
    templates = np.loadtxt(ijb / "meta/ijbc_face_tid_mid.txt", int, usecols=1)
    changed = np.unique(templates)[::2]
    features[np.isin(templates, changed)] += 5
    np.save(ijb / "features.npy", features)
    pairs = np.loadtxt(ijb / "meta/ijbc_template_pair_label.txt", int)[:, :2]
    kept, after = ~np.isin(pairs, changed).any(axis=1), saved_scores("b")
    assert_allclose(after[kept], before[kept], atol=1e-12)
    assert not np.allclose(after[~kept], before[~kept])


def write_crops(root, photos, points):
    """Two templates a photo: the photo, and its mirror image."""
    (root / "meta").mkdir(parents=True)
    (root / "loose_crop").mkdir()
    rows = []
    for number, (photo, own) in enumerate(zip(photos, points, strict=True)):
        mirrored = ([photo.width - 1, 0] + own * [-1, 1])[[1, 0, 2, 4, 3]]
        for side, (image, marks) in enumerate([(photo, own), (ImageOps.mirror(photo), mirrored)]):
            image.save(root / f"loose_crop/{2 * number + side}.png")
            rows.append((f"{2 * number + side}.png", *marks.ravel(), 0.9))
    write_rows(root / "meta/ijbc_name_5pts_score.txt", rows)
    write_rows(root / "meta/ijbc_face_tid_mid.txt", ((r[0], k, k) for k, r in enumerate(rows)))
    pairs = [(2 * a, 2 * b + 1, int(a == b)) for a, b in np.ndindex(len(photos), len(photos))]
    write_rows(root / "meta/ijbc_template_pair_label.txt", pairs)
    return root


def test_a_real_network_on_loose_crops(tmp_path, monkeypatch):
    monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))
    photos = [photo.rotate(25 * (k % 3 - 1)) for k, photo in enumerate(portraits())]
    points = [np.array(built("detector", "yunet").find(np.asarray(p))[0].landmarks) for p in photos]
    root = write_crops(tmp_path / "IJBC", photos, points)
    monkeypatch.delenv("HERML_WEIGHTS")  # the lists' points are enough
    results = run("ijbc", root, "media-pool", encoder=real_network() + ",mirror=true", out=tmp_path)
    scores = np.load(next(tmp_path.glob("scores/*/*.npy"))).reshape(len(photos), -1)
    assert measure(results, "auc")["mean"] == pytest.approx(1)
    assert scores.diagonal().min() > 0.95


def test_a_missing_crop_stops_the_run_unless_it_is_partial(tmp_path):
    photos = [Image.effect_noise((60, 60), 40 + k).convert("RGB") for k in range(4)]
    points = [np.array([[20, 25], [40, 25], [30, 35], [22, 45], [38, 45.0]])] * 4
    root = write_crops(tmp_path / "IJBC", photos, points)
    (root / "loose_crop/3.png").unlink()
    with pytest.raises(HermlError, match=r"(?s)image\(s\) missing or empty: 3.png.*partial=true"):
        run("ijbc", root, "media-pool")
    assert run("ijbc:partial=true", root, "media-pool")["data"]["sets"] == 7


@pytest.mark.parametrize(("scale", "shift"), [(1, 5000), (1, -60), (0, 0), (1 / 60, 0), (4, 0)])
@pytest.mark.parametrize("spoilt", [1, 4])
def test_points_that_cannot_be_of_a_face_in_the_crop_are_refused(scale, shift, spoilt, tmp_path):
    photos = [Image.effect_noise((60, 60), 40 + k).convert("RGB") for k in range(4)]
    sound = np.array([[20, 25], [40, 25], [30, 35], [22, 45], [38, 45.0]])
    points = [sound * scale + shift] * spoilt + [sound] * (4 - spoilt)
    with pytest.raises(HermlError, match=rf"five points of {2 * spoilt} of the 8 crops"):
        run("ijbc", write_crops(tmp_path / "IJBC", photos, points), "media-pool")
