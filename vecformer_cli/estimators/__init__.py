"""What can be fitted and then predicts: a network, or a simple rule."""
