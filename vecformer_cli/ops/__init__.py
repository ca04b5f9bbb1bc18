"""Fast operations: tensors in, tensors out."""
