"""The owner's audit, driven from the host: every record, read whole."""
