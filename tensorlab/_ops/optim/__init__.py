"""The optimizers' updates, each one kernel over many parameters."""
