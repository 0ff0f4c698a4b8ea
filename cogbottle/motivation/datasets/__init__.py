"""Published results from people, and the displays that they were shown."""
