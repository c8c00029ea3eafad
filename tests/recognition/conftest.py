import pytest
from PIL import Image

import squares
from harness import plugin
from herml_protocols import Gallery, Model
from synthetic import people_sets
from videos import write_video


@pytest.fixture(scope="module")
def clips():
    """Four sets of each of 12 people, by name."""
    sets, labels = people_sets(people=12)
    return {f"p{person}": sets[4 * person : 4 * person + 4] for person in set(labels)}


@pytest.fixture(scope="module")
def model(clips):
    """Trained on three sets of each of the first eight people."""
    return Model.fit({f"p{person}": clips[f"p{person}"][:3] for person in range(8)})


@pytest.fixture
def of_squares():
    return {"plugins": [squares.__file__], "detector": "squares", "encoder": "hues"}


@pytest.fixture
def known(of_squares, tmp_path):
    """Red and green, from `photos`, and saved as `g`."""
    (photos := tmp_path / "photos").mkdir()
    for person in ("red", "green"):
        Image.fromarray(squares.picture(person)).save(photos / f"{person}.png")
    gallery = Gallery(**of_squares)
    gallery.enroll(photos)
    gallery.save(tmp_path / "g")
    return gallery


@pytest.fixture
def reopened(known, tmp_path):
    """Opens `g` with other parts under the names of its own."""
    return lambda **offers: Gallery.load(tmp_path / "g", plugins=[plugin(**offers)])


@pytest.fixture
def frames():
    """The right half cuts by itself, and the blue stranger comes back."""
    return squares.film((1.2, "red", "blue"), (1.2, "red", "yellow"), (0.8, "blue", "green"))


@pytest.fixture
def show(frames, tmp_path):
    return write_video(tmp_path / "show.mkv", frames)


@pytest.fixture
def identify(known, herml):
    return lambda *arguments: herml("identify", "g", *arguments, "--plugin", squares.__file__)
