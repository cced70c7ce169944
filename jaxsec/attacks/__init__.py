"""Ways to edit a training set. Each is one file, and one line here. They run in this order."""

from jaxsec.experiment.catalogue import Catalogue

BUILT_IN = Catalogue(
    __name__,
    "attack",
    {
        "flipped-labels": "flipped_labels.FlippedLabels",
        "point-by-point": "point_by_point.PointByPoint",
        "joint-refinement": "joint_refinement.JointRefinement",
        "retraining-search": "retraining_search.RetrainingSearch",
        "feature-matching": "feature_matching.FeatureMatching",
        "refinement": "refinement.Refinement",
        "gradient-matching": "gradient_matching.GradientMatching",
        "graded-pattern": "graded_pattern.GradedPattern",
        "relabelled-patch": "relabelled_patch.RelabelledPatch",
    },
)
__getattr__, __dir__, __all__ = BUILT_IN.exports()
