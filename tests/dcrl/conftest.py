from importlib.util import find_spec

# These files import PyTorch; `scripts/test.py` says when it is missing.
collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]
