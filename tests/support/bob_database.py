"""A configuration for Bob: the sets of sets.npz, half as references and half as probes."""

import os

import numpy as np
from bob.bio.base.pipelines import Database
from bob.pipelines import Sample, SampleSet


def sample_set(number, samples, **more):
    names = dict.fromkeys(("key", "template_id", "subject_id"), str(number))
    keyed = [Sample(data, key=f"{number}/{n}") for n, data in enumerate(samples)]
    return SampleSet(keyed, **names, **more)


class Sets(Database):
    """References have a sample for each frame, and probes one for the whole clip."""

    def __init__(self):
        super().__init__(protocol="halves", score_all_vs_all=os.environ["SCORED"] == "all")
        self.sets = list(enumerate(np.load("sets.npz").values()))

    def references(self, group="dev"):
        return [sample_set(k, frames) for k, frames in self.sets[:4]]

    def probes(self, group="dev"):
        return [sample_set(k, [frames], references=["1", "2"]) for k, frames in self.sets[4:]]

    def background_model_samples(self, *groups):
        return []

    all_samples = groups = protocols = background_model_samples


database = Sets()
