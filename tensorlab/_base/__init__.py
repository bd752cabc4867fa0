"""Plain values that every layer shares: dtypes, devices, shapes, errors and events."""
