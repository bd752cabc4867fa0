"""The ops of `tensorlab.special` that have no name in the top-level namespace."""
