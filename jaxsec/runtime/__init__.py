"""Host-side running of kernels: batches, devices and memory."""
