"""`--plugin FILE.py`."""

import json
import sys

import pytest

from herml_protocols import run
from synthetic import measure, write_tree

SOURCE = """import numpy as np
from herml_protocols.hookspecs import Method, Part, SetModeler, SetModels, hookimpl

class Median(SetModeler):
    def model(self, sets, ctx):
        from helper import summary
        return SetModels({"mean": np.array([summary(frames) for frames in sets])})

@hookimpl
def herml_set_modelers():
    return [Part("median", Median, "The median frame")]

@hookimpl
def herml_methods():
    return [Method("median", "Median frames", modeler="median", matcher="cosine")]
"""
HELPER = "import numpy as np\ndef summary(frames): return np.median(frames, axis=0)[:{}]"


@pytest.fixture
def file(tmp_path):
    (folder := tmp_path / "my plugins").mkdir()
    (folder / "helper.py").write_text(HELPER.format(999))
    (folder / "json.py").write_text(SOURCE)  # the name must hide nothing
    return folder / "json.py"


@pytest.mark.filterwarnings("ignore::herml_protocols.HermlWarning")
def test_a_file_serves_every_command_and_a_model_asks_for_it(herml, file, tmp_path):
    clips, flag = write_tree(tmp_path / "clips"), ("--plugin", file)
    assert "Median frames" in herml("list", *flag).out
    assert herml("fit", clips, "--method", "median", "--out", "m", *flag).status == 0
    assert herml("enroll", "m", clips, "--gallery", "g", *flag).status == 0
    named = herml("identify", "g", clips / "bo/set1", "--json", *flag)
    assert [row["subject"] for row in json.loads(named.out)] == ["bo"]
    without = herml("identify", "g", clips / "bo/set1")
    assert without.status == 2
    assert "--plugin FILE.py" in " ".join(without.err.split())
    assert sys.modules["json"] is json
    assert "helper" not in sys.modules


def test_an_edit_of_a_helper_is_never_answered_from_the_cache(file, npz, tmp_path):
    def auc():
        results = run("verification", npz, "median", plugins=[file], cache=tmp_path / "cache")
        return measure(results, "auc")["mean"]

    with pytest.warns(UserWarning, match="cannot be measured"):  # noqa: PT031
        before = auc()
        file.with_name("helper.py").write_text(HELPER.format("  2"))  # of the same size
        assert auc() != before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Median(SetModeler):", "class Median(SetModeler)", "line 4: SyntaxError"),
        ("import numpy as np", "import nump", "line 1: ModuleNotFoundError"),
        ("herml_methods", "herml_method", "Is herml_methods meant?"),
        ("@hookimpl\ndef herml_methods", "def herml_methods", "needs @hookimpl above it"),
        ("[Part(", "[Method(", "line 11: TypeError"),
        (SOURCE, "", "has no hooks"),
    ],
    ids=range(6),
)
def test_a_faulty_file_gets_one_message(old, new, message, herml, file):
    file.write_text(SOURCE.replace(old, new))
    done = herml("list", "--plugin", file)
    assert done.status == 2
    assert message in " ".join(done.err.split())
    assert "Traceback" not in done.err


def test_a_missing_file_is_named(herml):
    done = herml("list", "--plugin", "absent.py")
    assert (done.status, "no plugin file absent.py" in done.err) == (2, True)
