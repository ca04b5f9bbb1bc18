"""The one training loop, what it runs on, and the folder that it writes."""
