"""One run: how it is set up, trained and scored, and the folder that keeps it."""
