"""Evaluating a CLIP: zero-shot classification, retrieval, SugarCrepe and linear probes."""
