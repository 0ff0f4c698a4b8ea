"""Plots, sliders and exercise checks for the lessons."""
