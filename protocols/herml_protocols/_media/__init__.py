"""From files to faces, and from faces to vectors."""
