"""Can correctly labelled, invisibly changed images plant an invisible trigger?"""

from jaxsec.backdoor.config import Config
from jaxsec.backdoor.crafting import CraftInfo, Recipe, craft, features_of
from jaxsec.backdoor.evaluation import evaluate
from jaxsec.backdoor.head import Head, HeadProblem
from jaxsec.backdoor.pairing import greedy_pairing, optimal_pairing, paired_loss
from jaxsec.backdoor.patch import random_patch, stamp
from jaxsec.backdoor.refinement import Aim, RefineInfo, refine
from jaxsec.backdoor.shares import deal, even_shares
from jaxsec.backdoor.training import Classifier

__all__ = [
    "Aim",
    "Classifier",
    "Config",
    "CraftInfo",
    "Head",
    "HeadProblem",
    "Recipe",
    "RefineInfo",
    "craft",
    "deal",
    "evaluate",
    "even_shares",
    "features_of",
    "greedy_pairing",
    "optimal_pairing",
    "paired_loss",
    "random_patch",
    "refine",
    "stamp",
]
