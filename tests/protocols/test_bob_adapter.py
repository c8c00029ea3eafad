import os
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

from herml_protocols import Model
from standins import frames_of
from synthetic import REPOSITORY, people_sets

BOB = os.environ.get("HERML_BOB_PYTHON")


@pytest.mark.skipif(not BOB, reason="HERML_BOB_PYTHON names no Python that has Bob")
@pytest.mark.parametrize("kind", ["vectors", "colour images"])
def test_a_bob_pipeline_gives_our_scores(kind, tmp_path):
    ours = theirs = people_sets()[0]
    if kind != "vectors":
        ours = [
            np.stack([frames_of(f"{k}{colour}", f"{k // 4}{colour}") for colour in "rgb"], axis=-1)
            for k in range(32)
        ]
        theirs = [frames.transpose(0, 3, 1, 2) + 0.25 for frames in ours]
    model = Model.fit({str(p): ours[4 * p : 4 * p + 4] for p in range(6)}, "herml-sgm")
    model.save(tmp_path / "model.herml")
    np.savez(tmp_path / "sets.npz", *theirs[24:])
    script, manual = REPOSITORY / "tests/support/bob_pipeline.py", REPOSITORY / "docs/harnesses.md"
    subprocess.run([BOB, script, manual], cwd=tmp_path, check=True)
    expected = model.similarity(ours[28:], ours[24:28])
    with np.load(tmp_path / "scores.npz") as scores:
        assert_allclose(scores["all"], expected, rtol=1e-8)
        assert_allclose(scores["listed"], expected[:, 1:3], rtol=1e-8)
