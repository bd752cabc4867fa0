"""Tuned stand-ins for primitives' references, one family a file."""
