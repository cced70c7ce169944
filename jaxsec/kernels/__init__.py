"""Pure kernels of the attacks on training. `poisoning` and `backdoor` export them."""
