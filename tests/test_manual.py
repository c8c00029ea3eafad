"""The manual's examples run, and give the output that it shows.

`python` blocks are executed, and `pycon` and `console` blocks are also compared with their output,
in which `...` stands for any text. `sh` blocks need outside data, an installation or a cluster.
A block that starts with `# NAME.py` is saved as that file, for later examples to load.
"""

import doctest
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    """Bob's configuration runs in test_bob_adapter.py, beside Bob."""
    return [
        (language, code)
        for language, code in BLOCK.findall(text_of(page))
        if language in {"python", "pycon", "console"} and "from bob." not in code
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(page)), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    command = [sys.executable, "-X", "utf8", "-m", "herml_protocols", "demo"]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=True)
    return folder / "herml-demo", done.stdout


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_the_examples_give_what_is_shown(page, demo, herml, tmp_path):
    folder, demo_output = demo
    shutil.copytree(folder, tmp_path / folder.name)

    def output_of(command):
        if command == "herml demo":
            return demo_output
        program, *arguments = shlex.split(command)
        done = herml(*arguments)
        assert (program, done.status) == ("herml", 0), done.err
        return done.out

    names, runner = {}, doctest.DocTestRunner(verbose=False, optionflags=LOOSELY)
    for language, code in examples(page):
        if file := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "pycon":
            session = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            assert not runner.run(session, clear_globs=False).failed
            names = session.globs
        else:
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.M):
                output = output_of(command)
                assert doctest.OutputChecker().check_output(shown, output, LOOSELY), output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", text_of(page)))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


def test_the_api_reference_is_current():
    script = REPOSITORY / "scripts" / "api_reference.py"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
