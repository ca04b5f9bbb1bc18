"""Readouts turn an encoder's vectors into predictions."""
