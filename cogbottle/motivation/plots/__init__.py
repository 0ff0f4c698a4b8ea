"""Diagrams, and the page on which a reader tries the experiments."""
