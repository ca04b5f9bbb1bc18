"""From files to a graph with labels, a split and encoded features."""
