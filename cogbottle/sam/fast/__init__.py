"""SAM with a small `m`, at the cost of about two plain steps."""
