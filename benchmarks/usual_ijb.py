"""The baseline for IJB-C: the steps that evaluation scripts usually take, in plain NumPy.

Usage: python usual_ijb.py FOLDER. It prints the TAR at each FAR, as JSON.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_curve

_BATCH = 100_000


def main(root):
    templates, media = np.loadtxt(root / "meta/ijbc_face_tid_mid.txt", int, usecols=(1, 2)).T
    quality = np.loadtxt(root / "meta/ijbc_name_5pts_score.txt", np.float32, usecols=11)
    pairs = np.loadtxt(root / "meta/ijbc_template_pair_label.txt", int)
    features = np.load(root / "features.npy") * quality[:, None]

    ids = np.unique(templates)
    pooled = np.zeros((len(ids), features.shape[1]))
    for place, template in enumerate(ids):
        rows = np.flatnonzero(templates == template)
        for medium in np.unique(media[rows]):
            pooled[place] += features[rows[media[rows] == medium]].mean(axis=0)
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)

    places, scores = np.zeros(ids.max() + 1, int), np.empty(len(pairs))
    places[ids] = np.arange(len(ids))
    for top in range(0, len(pairs), _BATCH):
        first, second = places[pairs[top : top + _BATCH, :2]].T
        scores[top : top + _BATCH] = np.sum(pooled[first] * pooled[second], axis=1)
    far, tar, _ = roc_curve(pairs[:, 2], scores)
    print(json.dumps({f"tar@far={10**-k}": tar[far <= 10**-k].max() for k in range(1, 7)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
