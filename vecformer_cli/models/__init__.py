"""Models: an encoder plus a readout, or a whole of their own."""
