"""The virtual environment of `demo.py` and `test.py`: `HERML_VENV`, or one in the clone."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
FOLDER = Path(os.environ.get("HERML_VENV") or ROOT / f".venv-{_VERSION}").expanduser().absolute()
PROGRAMS = FOLDER / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / "python"


def set_up(requirement: str) -> None:
    """Create the environment if need be, and install the clone in it, as `.` or `.[extra]`."""
    if sys.version_info < (3, 11):  # noqa: UP036  (any Python may run this file)
        sys.exit(f"herml-plugin needs Python 3.11 or later, and this is {_VERSION}.")
    if any(FOLDER.glob("*")) and not (FOLDER / "pyvenv.cfg").is_file():
        sys.exit(f"{FOLDER} has files, and is no virtual environment. Set HERML_VENV to another.")
    print(f"Setting up {FOLDER}. The first time, this takes a few minutes.", flush=True)
    if not any(PROGRAMS.glob("pip*")) and subprocess.call([sys.executable, "-m", "venv", FOLDER]):
        sys.exit(f"Could not create {FOLDER}.")
    if not install("--editable", requirement):
        sys.exit(f"Could not install {requirement} in {FOLDER}.")


def install(*arguments: str, silent: bool = False) -> bool:
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=silent).returncode == 0


def has(module: str) -> bool:
    code = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    return subprocess.call([PYTHON, "-c", code]) == 0
