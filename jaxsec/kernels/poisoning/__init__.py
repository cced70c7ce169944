"""Pure kernels that craft added training rows."""
