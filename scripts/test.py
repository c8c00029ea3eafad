"""Set up a virtual environment, run pytest with this script's arguments, and list the gaps."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from environment import PYTHON, ROOT, has, install, set_up

# On Linux a plain `torch` brings gigabytes of CUDA libraries. Elsewhere it is a CPU build.
TORCH = "torch==2.13.0+cpu" if sys.platform == "linux" else "torch>=2.3"


def gaps() -> list[str]:
    data = Path(os.environ.get("HERML_DATA", ROOT.parent / "shared" / "data"))
    present = {
        f"PyTorch (training DCRL): pip found no {TORCH} for this Python. Add PyTorch's CPU index "
        "to pip's settings, or install torch in the environment.": has("torch"),
        "dlib: install dlib and face-recognition-models in the environment.": (
            has("dlib") and has("face_recognition_models")
        ),
        "Chromium (the report in a browser): put chromium and chromedriver on the PATH.": (
            shutil.which("chromium") and shutil.which("chromedriver")
        ),
        "Bob: set HERML_BOB_PYTHON to a Python that has Bob and this project.": (
            os.environ.get("HERML_BOB_PYTHON")
        ),
        "Real faces and networks: they are not distributed. HERML_DATA names their folder.": (
            (ROOT / data).is_dir()
        ),
    }
    return [gap for gap, is_there in present.items() if not is_there]


if __name__ == "__main__":
    set_up(".[dev]")
    if not has("torch"):
        install(TORCH, "--only-binary=:all:", silent=True)
    status = subprocess.call([PYTHON, "-m", "pytest", *sys.argv[1:]], cwd=ROOT)
    if missing := gaps():
        print("\nTests that need these are skipped:", *missing, sep="\n- ")
    sys.exit(status)
