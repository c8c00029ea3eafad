"""The datasets' layouts, filled with seeded patterns."""

import zlib

import numpy as np
from PIL import Image

from videos import write_video


def frames_of(key, person, count=5, shape=(12, 12)):
    """Grey frames of the person's own blocky pattern, under the set's own noise."""
    look = np.random.default_rng(zlib.crc32(person.encode())).uniform(40, 215, (4, 4))
    noisy = np.random.default_rng(zlib.crc32(key.encode())).normal(look, 12, (count, 4, 4))
    levels = noisy.clip(0, 255).astype(np.uint8)
    return levels.repeat(shape[0] // 4, 1).repeat(shape[1] // 4, 2)


def write_frames(folder, frames, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, 8):
        Image.fromarray(frame).save(folder / name.format(number))


def write_features(root, people_by_key):
    for key, person in people_by_key.items():
        path = root / f"{key}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, frames_of(key, person, shape=(4, 4)).reshape(5, 16))
    return root


def on_canvas(frames, left, top, shape=(96, 128)):
    canvas = np.zeros((len(frames), *shape), dtype=np.uint8)
    canvas[:, top : top + frames.shape[1], left : left + frames.shape[2]] = frames
    return canvas


def write_cox(root, people=14, trials=2):
    ids = [f"20110318{number:04}" for number in range(1, people + 1)]
    for key in (f"cam{camera}/{person}" for camera in "123" for person in ids):
        frames = frames_of(key, key[5:], shape=(40, 32))
        write_frames(root / "data1/face_32_40/video" / key, frames, "{}.bmp")
    (root / "data1/face_48_60/video/cam1").mkdir(parents=True)
    lists = root / "test_file/V2V_partitions"
    lists.mkdir(parents=True)
    orders = [np.random.default_rng(trial).permutation(people) + 1 for trial in range(trials)]
    for name, rows in (
        ("sub_id_list", enumerate(ids, 1)),
        ("train_sub_list", [order[: people // 2] for order in orders]),
        ("test_sub_list", [order[people // 2 :] for order in orders]),
    ):
        (lists / f"{name}.csv").write_text("".join(",".join(map(str, r)) + "\n" for r in rows))
    return root


def ytf_rows(folds=3, people=8):
    """Each person has the videos 0 and 2, and is in one fold."""
    rows = []
    for fold in range(1, folds + 1):
        names = [f"Al-Person_{'abcdefghijklmnop'[k]}{'x' * fold}" for k in range(people)]
        pairs = [(f"{name}/0", f"{name}/2", 1) for name in names]
        pairs += [(f"{a}/0", f"{b}/2", 0) for a in names for b in names if a < b]
        rows += [(fold, number, *pair) for number, pair in enumerate(pairs, 1)]
    return rows


def write_ytf(root, rows):
    """Aligned images, whole frames with boxes, and descriptors, all of the same faces."""
    from scipy.io import savemat

    (root / "meta_data").mkdir(parents=True)
    header = "split number, pair number in split, first name, second name, is same:\n"
    text = "".join(", ".join(map(str, row)) + "\n" for row in rows)
    (root / "meta_data/splits.txt").write_text(header + text)
    for key in sorted({key for row in rows for key in row[2:4]}):
        person, video = key.split("/")
        faces = frames_of(key, person, 3, (40, 40))
        aligned = on_canvas(faces, 24, 24, (88, 88))
        write_frames(root / "aligned_images_DB" / key, aligned, f"aligned_detect_{video}.{{}}.png")
        write_frames(root / "frame_images_DB" / key, on_canvas(faces, 70, 10), f"{video}.{{}}.png")
        with (root / f"frame_images_DB/{person}.labeled_faces.txt").open("a") as boxes:
            boxes.writelines(
                f"{person}\\{video}\\{video}.{n}.png,0,90,30,40,40,0.0,1\n" for n in (10, 9, 8)
            )
        (folder := root / "descriptors_DB" / person).mkdir(parents=True, exist_ok=True)
        columns = faces[:, ::10, ::10].reshape(3, 16).T.astype(float)
        savemat(folder / f"aligned_video_{video}.mat", {"VID_DESCS_FPLBP": columns})
    return root


PASC_SIGSETS = {
    "control": "pasc_video_control.xml",
    "handheld": "pasc_video_handheld.xml",
    "training": "nd1Fall2010VideoPaSCTrainingSet.xml",
}


def write_sigset(path, keys, namespace="", folder=""):
    signatures = "".join(
        f'<biometric-signature name="nd1S{key[:5]}"><presentation name="r{key}" '
        f'file-name="{folder}{key}.mp4"/></biometric-signature>'
        for key in keys
    )
    tag = "biometric-signature-set"
    path.write_text(f"<{tag}{namespace}>{signatures}</{tag}>")


def write_sigsets(root, people=6, videos=3):
    """Gives each sigset's videos, which are listed out of order."""
    root.mkdir(parents=True, exist_ok=True)
    listed = {}
    for part, (name, file) in enumerate(PASC_SIGSETS.items()):
        first = 7000 if name == "training" else 6000
        keys = [f"{first + p:05}d{100 * part + v}" for v in range(videos) for p in range(people)]
        listed[name] = keys[::-1]
        space = ' xmlns="http://www.bee-biometrics.org/schemas/sigset/0.1"' * (part == 1)
        write_sigset(root / file, listed[name], space, "wrong/" * (part == 2))
    return listed


def write_pasc(root):
    """The first control video has no detection, and the training rows have no eyes."""
    listed = write_sigsets(root / "PaSC/metadata/sigsets")
    header = "frame_id,fcen_x,fcen_y,fwidth,fheight,fpose_y,le_x,le_y,re_x,re_y\r\n"
    rows = {name: [header] for name in ("test", "training")}
    for name, keys in listed.items():
        part, eyes = ("training", ",,,") if name == "training" else ("test", "59,36,41,36")
        for key in keys:
            frames = on_canvas(frames_of(key, key[:5], 4, (48, 48)), 26, 17)
            write_video(root / part / f"{key}.mp4", frames[..., None].repeat(3, 3))
            if key != listed["control"][0]:
                rows[part] += [f"{key}/{key}-00{n}.jpg,50,41,38,38,-3.5,{eyes}\r\n" for n in "134"]
    (root / "pasc_video_pittpatt_detections.csv").write_text("".join(rows["test"]))
    (root / "pasc_training_video_pittpatt_detection.csv").write_text("".join(rows["training"]))
    return listed


def write_rows(path, rows, separator=" "):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def write_ijb(root, name="ijbc", people=60, dimension=4, seed=0):
    """The lists and `features.npy`. Template ids are sparse, and their rows are shuffled.

    A third of the templates are one image with whole-numbered features, so that scores tie.
    """
    random, meta = np.random.default_rng(seed), root / "meta"
    meta.mkdir(parents=True)
    ids = random.permutation(100 * people)[: 5 * people].reshape(people, 5) + 1
    looks, images = random.normal(size=(people, dimension)), []
    for person, template in ((p, t) for p in range(people) for t in ids[p]):
        if random.random() < 1 / 3:
            axis = np.abs(looks[person]).argmax()
            images.append((template, 10 * template, 0.5, np.eye(dimension)[axis]))
            continue
        for medium in random.integers(3, size=random.integers(2, 7)):
            feature = random.normal(looks[person], 0.6)
            images.append((template, 10 * template + medium, round(random.random(), 3), feature))
    images = [images[row] for row in random.permutation(len(images))]
    np.save(root / "features.npy", [feature for *_, feature in images])
    points = [38.3, 51.7, 73.5, 51.5, 56.0, 71.7, 41.5, 92.4, 70.7, 92.2]
    numbered = [(f"{row}.jpg", *image) for row, image in enumerate(images, 1)]
    write_rows(meta / f"{name}_face_tid_mid.txt", (image[:3] for image in numbered))
    write_rows(meta / f"{name}_name_5pts_score.txt", ((i[0], *points, i[3]) for i in numbered))
    probes = [(template, person) for person in range(people) for template in ids[person, 1:]]
    pairs = [(ids[p, 0], t, int(p == person)) for p in range(people) for t, person in probes]
    write_rows(meta / f"{name}_template_pair_label.txt", pairs)
    first, second = ("G1", "G2") if name == "ijbc" else ("S1", "S2")
    for part, rows in {
        f"gallery_{first}": [(ids[p, 0], p) for p in range(0, people, 2)],
        f"gallery_{second}": [(ids[p, 0], p) for p in range(1, people, 2)],
        "probe_mixed": probes,
    }.items():
        table = [("TEMPLATE_ID", "SUBJECT_ID", "FILENAME"), *((*row, "img/1.jpg") for row in rows)]
        write_rows(meta / f"{name}_1N_{part}.csv", table, ",")
    return root
