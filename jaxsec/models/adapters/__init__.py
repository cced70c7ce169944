"""Thin layers that turn a framework's model into a `Network`."""
