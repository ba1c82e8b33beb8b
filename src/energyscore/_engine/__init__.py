"""What the exact scores share: choosing a route, running it in blocks, and collecting results."""
