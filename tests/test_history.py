"""The command that compares two commits' benchmarks."""

import json
import subprocess
import sys

from synthetic import REPOSITORY


def test_a_slowdown_past_the_stated_one_fails_and_the_history_is_plotted(tmp_path):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    def compare(*arguments):
        return call(sys.executable, REPOSITORY / "benchmarks/history.py", *arguments)

    call("git", "init")
    (tmp_path / ".benchmarks").mkdir()
    for day, (seconds, dirty) in enumerate([(9, True), (1, False), (1.3, False)]):
        call("git", "-c", "user.name=t", "-c", "user.email=", "commit", "--allow-empty", "-m", "t")
        commit = {"id": call("git", "rev-parse", "HEAD").stdout.strip(), "time": str(day)}
        timed = [{"name": "test_sweep", "extra_info": {}, "stats": {"median": seconds}}]
        saved = {"commit_info": {**commit, "dirty": dirty}, "datetime": "", "benchmarks": timed}
        (tmp_path / f".benchmarks/{day}.json").write_text(json.dumps(saved))
    slower = compare("HEAD~", "HEAD", "--slowdown", "20")
    assert (slower.returncode, slower.stderr.strip()) == (1, "Over 20% slower: test_sweep")
    assert compare("HEAD~", "HEAD", "--slowdown", "40").returncode == 0
    assert "sweep" in (tmp_path / ".benchmarks/history.svg").read_text()
    assert "Nothing is saved for HEAD~2" in compare("HEAD~2", "HEAD").stderr
