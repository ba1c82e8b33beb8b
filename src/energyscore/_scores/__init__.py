"""The public scores and their gradients, one module for each kind of forecast."""
