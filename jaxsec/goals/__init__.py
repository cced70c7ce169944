"""What an attacker wants to lower. Each is one file, and one line here."""

from jaxsec.experiment.catalogue import Catalogue

BUILT_IN = Catalogue(
    __name__,
    "goal",
    {
        "accuracy": "accuracy.Accuracy",
        "balanced-accuracy": "balanced_accuracy.BalancedAccuracy",
        "auc": "auc.AUC",
        "class": "class_recall.ClassRecall",
        "where": "subgroup.Subgroup",
        "rows": "chosen_rows.ChosenRows",
    },
)
__getattr__, __dir__, __all__ = BUILT_IN.exports()
