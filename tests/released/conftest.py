# These scripts run with a released commit, and hold no tests.
collect_ignore_glob = ["record_*.py"]
