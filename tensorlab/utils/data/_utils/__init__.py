"""Where scripts import collation from."""
