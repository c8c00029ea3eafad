"""Finding plugins, and turning a user's words into their parts."""
