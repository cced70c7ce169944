"""Turns what the owner's audit and the blind search found into a report."""
