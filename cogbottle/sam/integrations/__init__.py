"""SAM inside other libraries' training loops."""
