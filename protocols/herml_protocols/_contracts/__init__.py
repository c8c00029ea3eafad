"""The types that host and plugins share. `herml_protocols.hookspecs` is their public home."""
