"""The blind search, driven from the host: what an outsider finds with only similar text."""
