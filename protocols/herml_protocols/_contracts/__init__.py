"""The data types and base classes that host and plugins share, and no machinery."""
