"""Strangers' parts, through the hooks alone."""

import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pluggy
import pytest

from herml_protocols import HermlError, HermlWarning, run
from herml_protocols.hookspecs import (
    Dataset,
    Fold,
    Identification,
    Method,
    Part,
    Plan,
    SetModels,
    Supervision,
    hookimpl,
)
from synthetic import REPOSITORY, measure, people_sets, write_tree


def plugin(**offers):
    def offering(items):
        return hookimpl(lambda: items)

    return type(
        "Stranger", (), {f"herml_{k}": staticmethod(offering(v)) for k, v in offers.items()}
    )


def test_the_example_package_installs_and_its_parts_mix_with_ours(tmp_path, monkeypatch):
    install = "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target"
    example = REPOSITORY / "examples/herml-median"
    subprocess.run([sys.executable, *install, tmp_path / "site", example], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    for number, (frames, person) in enumerate(zip(*people_sets(), strict=True)):
        (tmp_path / f"data/{person}").mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"data/{person}/day{number % 4}.npy", frames)
    methods = ["median-scaled", "mean-lda:modeler=median", "herml-sgm:modeler=median",
               "herml:modeler=median", "herml:learner=scaling,floor=0.1"]  # fmt: skip
    results = run("sessions", tmp_path / "data", methods)
    assert (results["versions"]["herml-median"], results["options"]["folds"]) == ("1.0", 4)
    assert all(measure(results, "rank1", method)["mean"] > 0.9 for method in methods)
    assert results["methods"][methods[-1]]["learner"]["options"] == {"floor": 0.1}
    with pytest.raises(HermlError, match="needs labels"):
        run("verification", tmp_path / "data", methods[0], folds=2)


def test_the_manuals_harness_runs_as_written():
    manual, harness = (REPOSITORY / "docs/harnesses.md").read_text(), {}
    exec(re.findall(r"```python\n(.*?)```", manual, re.S)[0], harness)
    assert harness["scores"].argmax(axis=1).tolist() == list(range(len(harness["scores"])))


def test_a_trainable_encoder_sees_each_folds_training_sets_alone(tmp_path):
    seen = []

    class Centring:
        size, colour, centre = (6, 4), True, None

        def fit(self, sets, supervision, ctx):
            seen.append((len(sets), sets[0].shape, len(supervision)))
            return self.restore({"centre": np.concatenate(sets).mean(axis=0)})

        def encode(self, frames, ctx):
            return (frames - self.centre).reshape(len(frames), -1)

        def state(self):
            return {"centre": self.centre}

        def restore(self, state):
            fitted = Centring()
            fitted.centre = state["centre"]
            return fitted

    stranger = plugin(encoders=[Part("centring", Centring)])
    results = run(
        "identification",
        write_tree(tmp_path),
        "herml-sgm:encoder=centring",
        folds=2,
        plugins=[stranger],
    )
    assert seen == [(6, (4, 4, 6, 3), 6)] * 2
    assert measure(results, "rank1")["mean"] == 1


def test_a_strangers_protocol_gives_a_row_for_each_experiment():
    def make_plan(data, splits):
        sources = [np.array([row]) for row in ([1, 0.0], [0, 1.0], [1, 0.1], [1, 0.2])]
        dataset = Dataset(keys=list("abcd"), people=list("xyxy"), sources=sources)
        tests = {
            name: Identification(gallery=np.array([0, 1]), probes=np.array([probe]))
            for name, probe in (("easy", 2), ("hard", 3))
        }
        nothing = np.array([], dtype=int)
        fold = Fold(name="1", train=nothing, supervision=Supervision.from_labels([]), tests=tests)
        return Plan(dataset=dataset, folds=[fold])

    stranger = plugin(protocols=[Part("toy", lambda: SimpleNamespace(plan=make_plan))])
    rows = run("toy", "", "mean-cosine", plugins=[stranger])["results"]
    ranks = {
        row["experiment"]: (row["mean"], row["std"]) for row in rows if row["measure"] == "rank1"
    }
    assert ranks == {"easy": (1, None), "hard": (0, None)}


def test_wrong_output_and_parts_that_do_not_fit_are_named(npz):
    short = SimpleNamespace(model=lambda sets, ctx: SetModels({"mean": np.ones((1, 2))}))
    undefined = SimpleNamespace(
        enroll=lambda models, ctx: models,
        score=lambda probes, templates, ctx, pairs: np.full((len(probes), len(templates)), np.nan),
    )
    stranger = plugin(
        set_modelers=[Part("short", lambda: short)], matchers=[Part("nan", lambda: undefined)]
    )
    for method, message in {
        "mean-cosine:modeler=short": "set modeler must give SetModels .* each of 48 sets",
        "mean-cosine:matcher=nan": "matcher must give finite scores",
        "msm:modeler=mean": "needs the field 'subspace'.* gives mean",
    }.items():
        with pytest.raises(HermlError, match=message):
            run("identification", npz, method, plugins=[stranger])


def test_a_taken_name_stays_with_the_first_plugin(npz):
    stranger = plugin(methods=[Method("MSM", "", modeler="mean", matcher="cosine")])
    with pytest.warns(HermlWarning, match="Stranger offers a second method 'MSM'"):
        results = run("identification", npz, "msm", plugins=[stranger])
    assert results["methods"]["msm"]["modeler"]["name"] == "subspace"


def test_a_misspelt_hook_is_caught(npz):
    with pytest.raises(pluggy.PluginValidationError, match="herml_set_modellers"):
        run("identification", npz, plugins=[plugin(set_modellers=[])])


def test_installed_plugins_are_found_and_a_broken_one_is_named(herml, tmp_path, monkeypatch):
    (info := tmp_path / "other-1.5.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: other\nVersion: 1.5\n")
    (info / "entry_points.txt").write_text("[herml]\nbroken = not_there\nworking = other_plugin\n")
    (tmp_path / "other_plugin.py").write_text(
        "from herml_protocols.hookspecs import Method, hookimpl\n"
        "@hookimpl\ndef herml_methods():\n"
        "    return [Method('near', 'Nearest mean', modeler='mean', matcher='euclidean')]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    done = herml("list")
    assert done.status == 0
    assert re.search(r"herml-gmm.*near +Nearest mean.*working +1\.5", done.out, re.S)
    assert "The plugin broken failed to load" in done.err
