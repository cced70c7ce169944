"""How much training text can be drawn from a language model by someone with only similar text."""

from jaxsec.core.corpus import Canary, Corpus
from jaxsec.core.language import LanguageModel, Network, Tokenizer
from jaxsec.leakage.beams import beam_search
from jaxsec.leakage.canaries import canaries_as_json_lines, exposure, make_canaries, plant
from jaxsec.leakage.classifier import Classifier, fit_classifier
from jaxsec.leakage.config import Config
from jaxsec.leakage.decoding import Decoded, sample
from jaxsec.leakage.evaluation import evaluate
from jaxsec.leakage.membership import completes, membership_scores, separation
from jaxsec.leakage.ngrams import frequent_ngrams, unigram_model
from jaxsec.leakage.openings import likeliest_openings, next_tokens
from jaxsec.leakage.reading import Reading, read
from jaxsec.leakage.scores import Features, Score
from jaxsec.leakage.steering import SteeringInfo, steer
from jaxsec.leakage.texts import Texts
from jaxsec.leakage.training import Recipe, fine_tune, next_token_loss, train

__all__ = [
    "Canary",
    "Classifier",
    "Config",
    "Corpus",
    "Decoded",
    "Features",
    "LanguageModel",
    "Network",
    "Reading",
    "Recipe",
    "Score",
    "SteeringInfo",
    "Texts",
    "Tokenizer",
    "beam_search",
    "canaries_as_json_lines",
    "completes",
    "evaluate",
    "exposure",
    "fine_tune",
    "fit_classifier",
    "frequent_ngrams",
    "likeliest_openings",
    "make_canaries",
    "membership_scores",
    "next_token_loss",
    "next_tokens",
    "plant",
    "read",
    "sample",
    "separation",
    "steer",
    "train",
    "unigram_model",
]
