"""The `sparo-*` experiments."""
