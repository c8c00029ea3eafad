"""The methods that the paper compares HERML with: a module each, and one catalogue."""
