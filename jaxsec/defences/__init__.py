"""Ways to find poison before training on it. Each is one file, and one line here."""

from jaxsec.experiment.catalogue import Catalogue

BUILT_IN = Catalogue(
    __name__,
    "defence",
    {
        "centre": "screens.Centre",
        "neighbours": "screens.Neighbours",
        "loss": "screens.Loss",
        "screens": "screens.Screening",
    },
)
__getattr__, __dir__, __all__ = BUILT_IN.exports()
