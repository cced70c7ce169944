"""Pure JAX kernels. All but `likeliest_openings` and `fine_tune` go under `jit` and `vmap`."""
