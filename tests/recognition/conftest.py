import pytest

from herml_protocols import Model
from synthetic import people_sets


@pytest.fixture(scope="module")
def clips():
    """Four sets of each of 12 people, by name."""
    sets, labels = people_sets(people=12)
    return {f"p{person}": sets[4 * person : 4 * person + 4] for person in set(labels)}


@pytest.fixture(scope="module")
def model(clips):
    """Trained on three sets of each of the first eight people."""
    return Model.fit({f"p{person}": clips[f"p{person}"][:3] for person in range(8)})
