"""Whatever changes a score changes its key in the cache."""

import importlib
import logging
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from herml_protocols import run
from herml_protocols.hookspecs import Option, Part, hookimpl
from synthetic import measure, people_sets, write_npz

MATCHER = """
from pathlib import Path
from herml_protocols.hookspecs import Matcher

class Signed(Matcher):
    def __init__(self, table=""):
        self.table = Path(table)

    def enroll(self, models, ctx):
        return models

    def score(self, probes, templates, ctx, pairs=None):
        gaps = probes.field("mean")[:, None] - templates.field("mean")
        return -self.sign() * (gaps**2).sum(axis=2)

    def sign(self):
        {}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes importable files, and forgets their modules afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        importlib.invalidate_caches()

    yield write_file
    for name in [name for name in sys.modules if name.startswith("theirs")]:
        del sys.modules[name]


@pytest.fixture
def outcome(tmp_path):
    """Whether a matcher names most probes, and whether its scores came from the cache."""
    npz = write_npz(tmp_path / "sets.npz", *people_sets())

    def of(factory, *options):
        part = Part("signed", factory, options=options)
        plugin = SimpleNamespace(herml_matchers=hookimpl(lambda: [part]))
        method = "mean-cosine:matcher=signed"
        results = run(
            "identification", npz, method, folds=1, cache=tmp_path / "c", plugins=[plugin]
        )
        rank1 = measure(results, "rank1")["mean"]
        return rank1 > 0.5, results["methods"][method]["folds"][0]["cached"]

    return of


@pytest.mark.parametrize(
    ("helper", "statement"),
    [
        ("theirs_helper.py", "from theirs_helper import SIGN"),
        ("theirs_other/deep.py", "from theirs_other.deep import SIGN"),
        ("theirs/helper.py", "from .helper import SIGN"),
    ],
)
def test_a_changed_helper_gives_fresh_scores(helper, statement, write, outcome, caplog):
    write("theirs/matcher.py", MATCHER.format(f"{statement}; return SIGN"))
    write(helper, "SIGN = +1")
    factory = "theirs.matcher:Signed"
    with caplog.at_level(logging.INFO, "herml"):
        assert outcome(factory) == (True, False)
        assert "from the cache" not in caplog.text
        assert outcome(factory) == (True, True)
        assert "1 of 1 fold(s) come from the cache" in caplog.text
    write(helper, "SIGN = -1")
    assert outcome(factory) == (True, False)  # Python still runs the code that it imported
    importlib.reload(sys.modules[helper.removesuffix(".py").replace("/", ".")])
    assert outcome(factory) == (False, False)


@pytest.mark.parametrize("wrap", [lambda made: made, partial, lambda made: lambda: made()])
def test_code_that_is_in_no_file_is_not_cached(wrap, outcome, tmp_path):
    for sign in (1, -1):
        exec(MATCHER.format(f"return {sign}"), cell := {"__name__": "__main__"})
        assert outcome(wrap(cell["Signed"])) == (sign == 1, False)
    assert not list(tmp_path.glob("c/*.npz"))


def test_another_factory_under_one_name_gives_fresh_scores(write, outcome):
    flipped = "class Flipped(Signed):\n    def sign(self): return -1"
    write("theirs.py", MATCHER.format("return 1") + flipped)
    assert outcome("theirs:Signed") == (True, False)
    assert outcome("theirs:Flipped") == (False, False)


@pytest.mark.parametrize("is_path", [True, False])
@pytest.mark.parametrize(("named", "rest"), [("signs/a/sign", ""), ("signs", "a/sign")])
def test_a_changed_file_gives_fresh_scores(named, rest, is_path, write, outcome, tmp_path):
    write("theirs.py", MATCHER.format(f"return int((self.table / {rest!r}).read_text())"))
    write("signs/a/sign", "+1")
    part = "theirs:Signed", Option("table", str(tmp_path / named), "", is_path=is_path)
    assert [outcome(*part), outcome(*part)] == [(True, False), (True, True)]
    write("signs/a/sign", "-1")
    assert outcome(*part) == (False, False)
