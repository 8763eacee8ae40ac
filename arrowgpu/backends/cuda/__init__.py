"""The CUDA back end. Each folder holds one operation: its kernels, and the code that launches them."""
