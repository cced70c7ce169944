"""Pure kernels that craft triggers, and the images that teach them."""
