"""The named datasets, and where their files come from."""
