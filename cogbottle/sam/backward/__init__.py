"""What makes the SAM step right for any model, batch and loss."""
