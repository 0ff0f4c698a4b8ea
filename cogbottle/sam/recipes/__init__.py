"""The `sam-*` experiments."""
