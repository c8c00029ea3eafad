"""Run in Bob's environment: the manual's pipeline on sets.npz, saving its scores."""

import pickle
import re
import sys
from pathlib import Path

import numpy as np
from bob.pipelines import Sample, SampleSet

configuration = {}
exec(re.findall(r"```python\n(.*?)```", Path(sys.argv[1]).read_text(), re.S)[-1], configuration)
pipeline = configuration["pipeline"]

sets = list(np.load("sets.npz").values())
half = len(sets) // 2
# References have a sample for each frame, and probes one for the whole clip.
references = [
    SampleSet([Sample(frame, key=f"{k}/{n}") for n, frame in enumerate(frames)], template_id=str(k))
    for k, frames in enumerate(sets[:half])
]
probes = [
    SampleSet([Sample(frames, key=str(k))], template_id=str(k), references=["1", "2"])
    for k, frames in enumerate(sets[half:], half)
]
scores = {}
for name in ("all", "listed"):
    rows = pipeline([], references, probes, score_all_vs_all=name == "all")
    scores[name] = [[score.data for score in row] for row in rows]
    pipeline.biometric_algorithm = pickle.loads(pickle.dumps(pipeline.biometric_algorithm))
np.savez("scores.npz", **scores)
