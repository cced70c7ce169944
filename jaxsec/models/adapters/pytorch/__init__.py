"""PyTorch modules, exported as a graph of ATen operations and run by JAX."""
