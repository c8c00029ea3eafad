"""The user's own data and splits, in all their forms, as datasets and plans."""
