"""What the simulations share: measures of a language, and many small networks at once."""
