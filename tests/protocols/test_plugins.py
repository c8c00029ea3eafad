"""Strangers' parts, through the hooks alone."""

import re
import subprocess
import sys

import numpy as np
import pluggy
import pytest

from harness import create, plugin
from herml_protocols import HermlError, HermlWarning, Model, run
from herml_protocols.hookspecs import (
    Dataset,
    Encoder,
    EvaluationProtocol,
    Fold,
    Identification,
    Matcher,
    Method,
    MetricLearner,
    Option,
    Part,
    Plan,
    SetModeler,
    SetModels,
    Supervision,
    TrainableEncoder,
    Verification,
)
from synthetic import REPOSITORY, measure, people_sets, write_tree


def part(base, **members):
    """An instance of a subclass with these members. Its functions take no `self`."""
    members = {name: staticmethod(m) if callable(m) else m for name, m in members.items()}
    return type(f"Strangers{base.__name__}", (base,), members)()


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


def test_the_manuals_harness_finds_each_persons_other_set():
    manual, harness = (REPOSITORY / "docs/harnesses.md").read_text(), {}
    exec(re.findall(r"```python\n(.*?)```", manual, re.S)[0], harness)
    scores = harness["scores"]
    np.fill_diagonal(scores, -np.inf)  # any vector is nearest to itself
    assert scores.argmax(axis=1).tolist() == [1, 0, 3, 2, 5, 4]


def test_a_trainable_encoder_sees_each_folds_training_sets_alone(tmp_path):
    seen = []

    class Centring(TrainableEncoder):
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

    stranger = plugin(protocols=[Part("toy", lambda: part(EvaluationProtocol, plan=make_plan))])
    rows = run("toy", "", "mean-cosine", plugins=[stranger])["results"]
    ranks = {
        row["experiment"]: (row["mean"], row["std"]) for row in rows if row["measure"] == "rank1"
    }
    assert ranks == {"easy": (1, None), "hard": (0, None)}


def test_wrong_output_and_parts_that_do_not_fit_are_named(npz):
    short = part(SetModeler, model=lambda sets, ctx: SetModels({"mean": np.ones((1, 2))}))
    undefined = part(
        Matcher,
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


def test_a_misspelt_default_is_refused_and_a_swapped_part_needs_none(npz):
    def method(name, **defaults):
        return Method(name, "", modeler="subspace", matcher="correlation", defaults=defaults)

    stranger = plugin(methods=[method("typo", dimension=3), method("fine", dimensions=3)])
    with pytest.raises(HermlError, match="typo sets a default, but has no option 'dimension'"):
        run("identification", npz, "typo", plugins=[stranger])
    swapped = ["fine:modeler=mean,matcher=cosine", "cdl:modeler=subspace", "cdl:learner=pls"]
    results = run("identification", npz, swapped, folds=1, plugins=[stranger])
    assert list(results["methods"]) == swapped


def test_options_of_any_case_can_be_set_and_choices_of_numbers_hold(npz):
    options = [Option("C", 1.0, ""), Option("c", 1, "", choices=("1", "2")), Option("maxIt", 1, "")]
    cosine = create("matchers", "cosine")
    stranger = plugin(matchers=[Part("svm", lambda **options: cosine, options=options)])
    method = "mean-cosine:matcher=svm,C=10,c=2,maxIt=3"
    results = run("identification", npz, method, folds=1, plugins=[stranger])
    assert results["methods"][method]["matcher"]["options"] == {"C": 10, "c": 2, "maxIt": 3}
    with pytest.raises(HermlError, match="c must be one of 1, 2"):
        run("identification", npz, "mean-cosine:matcher=svm,c=3", plugins=[stranger])


@pytest.mark.filterwarnings("ignore::herml_protocols.HermlWarning")
@pytest.mark.parametrize("clips", [1, 2])
@pytest.mark.parametrize("role", ["encoder", "learner"])
def test_in_fit_a_check_sees_the_real_people(role, clips, tmp_path):
    def check(supervision):
        if len(set(supervision.people)) < 3:
            raise HermlError("It takes three people.")

    lda, encoded = create("metric_learners", "lda"), []

    def encode(frames, ctx):
        encoded.append(1)
        return frames.reshape(len(frames), -1)

    flat = part(Encoder, size=(4, 4), encode=encode)
    picky = part(MetricLearner, takes_pairs=True, fit=lda.fit, restore=lda.restore)
    (flat if role == "encoder" else picky).check = check
    stranger = plugin(
        encoders=[Part("flat", lambda: flat)], metric_learners=[Part("picky", lambda: picky)]
    )

    def fit(people):
        tree = write_tree(tmp_path / people, people, sets=clips, frames=8)
        return Model.fit(tree, "mean-lda:encoder=flat,learner=picky", plugins=[stranger])

    with pytest.raises(HermlError, match="three people"):
        fit("ab")
    assert not encoded
    assert fit("abc").summary["people"] == 3


@pytest.mark.filterwarnings("ignore:.*exact copies", "ignore:.*cannot be measured")
def test_copies_do_not_move_the_threshold_of_a_run():
    sets, labels = people_sets(sets=2, noise=1)

    def threshold(times):
        dataset = Dataset(
            keys=list(map(str, range(16 * times))),
            people=list(map(str, labels)) * times,
            sources=sets * times,
        )
        tests = {
            "pairs": Verification(pairs=np.array([[0, 1], [0, 2]]), same=np.array([True, False]))
        }
        supervision = Supervision.from_labels(dataset.people)
        fold = Fold(name="1", train=np.arange(16 * times), supervision=supervision, tests=tests)
        protocol = part(EvaluationProtocol, plan=lambda *_: Plan(dataset=dataset, folds=[fold]))
        stranger = plugin(protocols=[Part("toy", lambda: protocol)])
        results = run("toy", "", "mean-cosine", plugins=[stranger])
        return results["methods"]["mean-cosine"]["folds"][0]["threshold"]

    assert threshold(3) == pytest.approx(threshold(1))
