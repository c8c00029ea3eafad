"""`python -m herml_protocols` is the `herml` command."""

from ._cli.app import main

main()
