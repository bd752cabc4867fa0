"""A small language for SIMD kernels, compiled by LLVM.

A kernel is a Python function that is run once on symbolic values, and so writes its own IR. Plain
`for` and `if` therefore act at compile time, and those of `flow` at run time.
"""
