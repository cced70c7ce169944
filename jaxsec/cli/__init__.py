"""The command line: flags in, one call, files out. JAX is imported only after parsing."""
