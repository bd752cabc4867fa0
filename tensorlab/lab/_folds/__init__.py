"""Folds: each takes events in, once, and keeps bounded plain data."""
