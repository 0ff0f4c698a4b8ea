"""Figures, the slot explorer and the published tables."""
