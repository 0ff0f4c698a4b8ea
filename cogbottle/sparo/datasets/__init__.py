"""The held-out scenes of the world of shapes."""
