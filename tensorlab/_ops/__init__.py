"""The ops, a family to a package. Each package's `__all__` joins the top-level namespace."""
