"""CPU kernels in C, compiled on first use. Without them, PyTorch's own do the same work."""
