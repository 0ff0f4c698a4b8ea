"""The `outlook-*` experiments."""
