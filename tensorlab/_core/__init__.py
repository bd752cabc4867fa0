"""Storage, graph nodes, primitives and the one dispatcher."""
