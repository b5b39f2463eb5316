"""The loss, the optimiser and the loop."""
