"""The `il-*` experiments."""
