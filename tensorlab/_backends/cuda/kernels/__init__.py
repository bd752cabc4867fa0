"""Our own CUDA kernels: some written by hand, and some traced from an op's reference."""
