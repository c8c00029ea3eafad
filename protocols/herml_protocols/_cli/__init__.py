"""The `herml` command."""
