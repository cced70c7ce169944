"""The fast path: operations rewritten for a CPU."""
