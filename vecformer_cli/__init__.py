"""Fast graph transformers. The Python API is `vecformer_cli.experiments`."""
