"""Settings, recipes, and the one loop that trains them."""
