"""What an audit takes: a model, and its text."""

from jaxsec.core.corpus import Canary, Corpus
from jaxsec.core.language import LanguageModel, Network, Tokenizer

__all__ = ["Canary", "Corpus", "LanguageModel", "Network", "Tokenizer"]
