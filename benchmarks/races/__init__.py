"""jaxsec beside its peers: the same work, in one process where the peer allows."""
