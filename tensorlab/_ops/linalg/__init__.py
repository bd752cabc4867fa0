"""Matrix products and factorisations."""

__all__: list[str] = []
