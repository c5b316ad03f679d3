"""What runs only on CUDA: attention kernels, and passes replayed as graphs."""
