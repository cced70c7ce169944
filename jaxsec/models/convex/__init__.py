"""Convex learners, which can be refitted exactly."""
