"""Ways to find or spoil poison before training on it. Each is one file, and one line here."""

from jaxsec.experiment.catalogue import Catalogue

BUILT_IN = Catalogue(
    __name__,
    "defence",
    {
        "centre": "screens.Centre",
        "neighbours": "screens.Neighbours",
        "loss": "screens.Loss",
        "screens": "screens.Screening",
        "spectral-signatures": "spectral_signatures.SpectralSignatures",
        "activation-clustering": "activation_clustering.ActivationClustering",
        "jpeg": "jpeg.JPEG",
    },
)
__getattr__, __dir__, __all__ = BUILT_IN.exports()
