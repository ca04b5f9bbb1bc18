"""Encoders turn node features and edges into one vector per node."""
