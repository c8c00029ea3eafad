import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.backends import cudnn

from harness import create
from herml_plugin._dcrl.network import Network, as_input, as_onnx
from herml_plugin._dcrl.stage import Stage
from herml_protocols import HermlError, HermlWarning, run
from herml_protocols.hookspecs import LocalContext, Supervision
from standins import frames_of
from synthetic import measure, write_tree

TINY = "pretrain_epochs=1,epochs=1,final_epochs=1"
LABELS = np.repeat(np.arange(6), 2)
SETS = [
    frames_of(str(number), str(person), 4, (56, 48))[:, :55, :47, None].repeat(3, 3)
    for number, person in enumerate(LABELS)
]


def fit(ctx=None, sets=SETS, **options):
    tiny = {"pretrain_epochs": 1, "epochs": 1, "final_epochs": 1}
    encoder = create("encoders", "dcrl", **tiny | options)
    return encoder.fit(sets, Supervision.from_labels(LABELS), ctx or LocalContext())


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("tree"), [f"p{k}" for k in range(12)], sets=3)


def test_onnx_gives_pytorchs_features(ctx):
    network = Network(torch.Generator().manual_seed(0))
    for bias in (each for name, each in network.named_parameters() if "bias" in name):
        bias.data += 0.1
    frames = np.random.default_rng(0).integers(256, size=(40, 55, 47, 3), dtype=np.uint8)
    encoder = create("encoders", "dcrl").restore({"onnx": np.frombuffer(as_onnx(network), "u1")})
    expected = network(as_input(frames, "cpu")).detach()
    assert_allclose(encoder.encode(frames, ctx), expected, atol=1e-4)


@pytest.mark.parametrize("scheme", ["ge", "sr"])
def test_losses_fall_and_no_feature_dies(scheme, ctx):
    encoder = fit(scheme=scheme, pretrain_epochs=3, epochs=4)
    for stage in ("pre-training", "fine-tuning"):
        losses = encoder.state()["losses"][f"{stage} loss"]
        assert losses[-1] < losses[0]
    assert np.mean(encoder.encode(np.concatenate(SETS), ctx).std(axis=0) > 0) > 0.95


def test_the_seed_decides_the_network_and_not_the_cores_or_what_trains_beside_it():
    threads, generator, ctx = torch.get_num_threads(), torch.get_rng_state(), LocalContext(jobs=3)
    alone, other = (fit(LocalContext(jobs=1, seed=seed)).to_onnx() for seed in (0, 1))
    beside = ctx.map_here(lambda epochs: fit(ctx, epochs=epochs).to_onnx(), [1, 0, 1])
    assert beside[0] == beside[2] == alone
    assert alone not in (other, beside[1])
    assert torch.get_num_threads() == threads
    assert_array_equal(torch.get_rng_state(), generator)


def test_training_holds_rounding_still_and_then_restores_the_settings(monkeypatch):
    def settings():
        return torch.get_num_threads(), cudnn.deterministic, cudnn.benchmark

    def record(network, images):
        seen.add(settings())
        return responses(network, images)

    responses, seen, threads = Network.responses, set(), torch.get_num_threads()
    monkeypatch.setattr(Network, "responses", record)
    monkeypatch.setattr("herml_plugin._dcrl.network.as_onnx", lambda _: b"")
    monkeypatch.setattr(cudnn, "benchmark", True)
    torch.set_num_threads(2)
    try:
        ctx = LocalContext(jobs=3)
        ctx.map_here(lambda epochs: fit(ctx, epochs=epochs), [0, 1])
        assert (seen, settings()) == ({(1, True, False)}, (2, False, True))
    finally:
        torch.set_num_threads(threads)


def test_a_stopped_training_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    ctx, epoch, ran = LocalContext(), Stage._epoch, []
    ctx.use_cache(tmp_path, "")

    def stop_once(stage, number):
        ran.append(number)
        if len(ran) == 7:
            raise KeyboardInterrupt
        return epoch(stage, number)

    whole = fit(pretrain_epochs=7, epochs=0)
    monkeypatch.setattr(Stage, "_epoch", stop_once)
    with pytest.raises(KeyboardInterrupt):
        fit(ctx, pretrain_epochs=7, epochs=0)
    resumed = fit(ctx, pretrain_epochs=7, epochs=0)
    assert ran[7:] == [5, 6]
    assert (resumed.to_onnx(), resumed.state()["losses"]) == (
        whole.to_onnx(),
        whole.state()["losses"],
    )


@pytest.fixture
def judged(monkeypatch):
    def pretrain(merits, epochs):
        merits = iter(merits)
        monkeypatch.setattr(
            "herml_plugin._dcrl.training.Trainer._separation", lambda *_: next(merits)
        )
        return fit(pretrain_epochs=epochs, epochs=0, patience=2)

    return pretrain


def test_training_stops_after_a_fall_and_keeps_the_last_good_epoch(judged):
    stopped = judged([0, 1, 3, 2, 2], 30)
    assert stopped.state()["chosen"] == {"pre-training epochs": 2}
    assert stopped.to_onnx() == judged([0, 1, 2], 2).to_onnx()


def test_wobbles_on_a_plateau_do_not_decide_the_epoch(judged):
    """One seed gave such merits with AVX-512 and with AVX2, and their peaks are far apart."""
    early, late = judged([1.4, 2.65, 2.55, 2.61, 2.59], 4), judged([1.4, 2.59, 2.53, 2.73, 2.69], 4)
    assert early.state()["chosen"] == late.state()["chosen"] == {"pre-training epochs": 4}


def test_small_falls_add_up(judged):
    assert judged([3, 2.8, 2.6, 2.4], 30).state()["chosen"] == {"pre-training epochs": 1}


def test_the_held_out_people_train_only_in_the_final_epochs(monkeypatch):
    epoch, people = Stage._epoch, {}

    def record(stage, number):
        people[stage._schedule.name] = len(stage._objective.heads[0])
        return epoch(stage, number)

    monkeypatch.setattr(Stage, "_epoch", record)
    fit()
    assert people == {"Pre-training": 4, "Fine-tuning": 4, "Final epochs": 6}


@pytest.mark.parametrize("fault", [{"rate": 1e12}, {"sets": [SETS[0] * 0] * 12}])
def test_a_collapse_is_a_clear_error(fault):
    with pytest.raises(HermlError, match="features have collapsed"):
        fit(**fault)


def test_both_schemes_and_herml_run_through_the_host_with_loss_curves(tree, tmp_path):
    methods = [
        f"dcrl-ge:{TINY}",
        f"dcrl-sr:{TINY},distance=log-euclidean",
        f"herml:encoder=dcrl,{TINY}",
    ]
    results = run("identification:gallery=2", tree, methods, folds=1, out=tmp_path)
    assert measure(results, "rank1", methods[2])["mean"] > 0.8
    assert list(results["methods"]) == methods
    assert "fine-tuning loss" in results["methods"][methods[1]]["folds"][0]["losses"]
    assert (tmp_path / "plots/losses.svg").exists()


@pytest.mark.filterwarnings("ignore:There .* too (little|few)|.* cannot be measured|The encoder")
def test_pairs_train_graph_embedding_alone(tree):
    with pytest.warns(HermlWarning, match="dcrl-sr is skipped. Softmax regression needs labels"):
        results = run("verification", tree, [f"dcrl-ge:{TINY}", "dcrl-sr"], folds=2)
    assert list(results["methods"]) == [f"dcrl-ge:{TINY}"]


def test_vectors_are_skipped_and_flags_that_a_methods_own_encoder_overrules_are_named(npz):
    with pytest.warns(HermlWarning) as caught:
        run("identification", npz, ["dcrl-ge", "msm"], folds=1, encoder="pixels")
    said = " ".join(str(each.message) for each in caught)
    assert "dcrl-ge has its own encoder" in said
    assert "dcrl-ge is skipped. DCRL learns from images" in said


def test_changed_stills_meet_no_stale_cache(tree, tmp_path):
    def losses():
        method = f"dcrl-ge:{TINY},stills={tmp_path / 'stills'}"
        results = run("identification:gallery=2", tree, method, folds=1, cache=tmp_path / "cache")
        return results["methods"][method]["folds"][0]["losses"]["pre-training loss"]

    with pytest.raises(HermlError, match="a folder for each of two people"):
        losses()
    write_tree(tmp_path / "stills")
    before = losses()
    write_tree(tmp_path / "stills", ["dee"])
    (tmp_path / "stills/dee/cut.JPG").write_bytes(b"\xff\xd8")
    with pytest.warns(HermlWarning, match=r"1 unreadable image.*cut.JPG"):
        assert losses() != before


def without_pytorch(*arguments):
    code = "import sys; sys.modules.update(torch=None, onnx=None); import herml_protocols.__main__"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_model_identifies_and_exports_without_pytorch(tree, herml, tmp_path):
    assert "trained again" in herml("fit", tree, "--out", "m", "--method", f"dcrl-ge:{TINY}").err
    herml("enroll", "m", tree, "--gallery", "g")
    (track,) = json.loads(without_pytorch("identify", "g", tree / "p3/set1", "--json").stdout)
    assert (track["subject"], track["score"]) == ("p3", pytest.approx(0, abs=1e-6))

    (tmp_path / "net.onnx").write_text("mine")
    assert herml("export", "m", "--out", "net.onnx").status == 2
    assert (tmp_path / "net.onnx").read_text() == "mine"
    assert herml("export", "m", "--out", "net.onnx", "--force").status == 0
    herml("fit", tree, "--out", "m2", "--encoder", "net.onnx", "--method", "mean-cosine")
    assert herml("verify", "m2", tree / "p3/set0", tree / "p3/set1").out.startswith("Same")
    assert "no trained network" in herml("export", "m2", "--out", "no.onnx").err

    refused = without_pytorch("fit", tree, "--out", "m3", "--method", "dcrl-sr")
    assert (refused.returncode, 'pip install ".[dcrl]"' in refused.stderr) == (2, True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("scheme", ["ge", "sr"])
def test_a_gpu_trains_as_the_cpu_does(scheme):
    expected = fit(scheme=scheme).state()["losses"]
    for name, curve in fit(scheme=scheme, device="cuda").state()["losses"].items():
        if name.endswith("loss"):
            assert_allclose(curve, expected[name], rtol=0.1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("scheme", ["ge", "sr"])
def test_the_seed_decides_the_network_on_a_gpu(scheme):
    first, second = (fit(LocalContext(jobs=jobs), scheme=scheme, device="cuda") for jobs in (1, 3))
    assert first.to_onnx() == second.to_onnx()
