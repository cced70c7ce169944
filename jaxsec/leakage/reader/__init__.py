"""Reads any number of whole texts with a model, driven from the host."""
