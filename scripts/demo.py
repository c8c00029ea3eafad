"""Set up a virtual environment, and run `herml demo` in it with this script's arguments."""

import subprocess
import sys

from environment import PROGRAMS, set_up

if __name__ == "__main__":
    set_up(".")
    sys.exit(subprocess.call([PROGRAMS / "herml", "demo", *sys.argv[1:]]))
