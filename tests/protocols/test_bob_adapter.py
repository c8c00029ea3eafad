import csv
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from herml_protocols import Model
from standins import frames_of
from synthetic import REPOSITORY, people_sets

BOB = os.environ.get("HERML_BOB_PYTHON")


@pytest.mark.skipif(not BOB, reason="HERML_BOB_PYTHON names no Python that has Bob")
@pytest.mark.parametrize(
    ("kind", "scored", "flags"),
    [("vectors", "all", []), ("colour images", "listed", ["--no-dask"])],
)
def test_the_manuals_bob_command_gives_our_scores(kind, scored, flags, tmp_path):
    ours = theirs = people_sets()[0]
    if kind != "vectors":
        ours = [
            np.stack([frames_of(f"{k}{colour}", f"{k // 4}{colour}") for colour in "rgb"], axis=-1)
            for k in range(32)
        ]
        theirs = [frames.transpose(0, 3, 1, 2) + 0.25 for frames in ours]
    np.savez(tmp_path / "sets.npz", *theirs[24:])
    manual = (REPOSITORY / "docs/harnesses.md").read_text()
    (tmp_path / "ours.py").write_text(re.findall(r"```python\n(.*?)```", manual, re.S)[-1])
    database = REPOSITORY / "tests/support/bob_database.py"
    command = [Path(BOB).with_name("bob"), "bio", "pipeline", "simple", database, "ours.py", *flags]
    # The second model finds the checkpoints of the first.
    for method in ("herml-sgm", "herml") if kind == "vectors" else ["herml-sgm"]:
        model = Model.fit({str(p): ours[4 * p : 4 * p + 4] for p in range(6)}, method)
        model.save(tmp_path / "model.herml")
        subprocess.run(command, cwd=tmp_path, check=True, env={**os.environ, "SCORED": scored})
        with (tmp_path / "results/scores-dev.csv").open() as file:
            rows = sorted(
                (row["probe_template_id"], row["bio_ref_template_id"], float(row["score"]))
                for row in csv.DictReader(file)
            )
        expected = model.similarity(ours[28:], ours[24:28] if scored == "all" else ours[25:27])
        assert_allclose([score for *_, score in rows], expected.ravel(), rtol=1e-8)
    assert list(tmp_path.glob("results/**/biometric_references/*.npz"))


@pytest.mark.skipif(not BOB, reason="HERML_BOB_PYTHON names no Python that has Bob")
def test_the_estimator_conforms_to_bobs_scikit_learn():
    subprocess.run([BOB, REPOSITORY / "tests/support/estimator_conformance.py"], check=True)
