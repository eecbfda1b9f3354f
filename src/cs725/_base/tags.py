"""Translates a model's traits into scikit-learn's tags. Only scikit-learn calls this."""

from typing import Any


def sklearn_tags(traits: dict[str, Any]) -> Any:
    """Each trait is the name of a field of ``Tags`` or of one of its groups."""
    from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags, TransformerTags

    traits = dict(traits)
    kind = traits.get("estimator_type")
    tags = Tags(
        estimator_type=kind,
        target_tags=TargetTags(required=kind in ("classifier", "regressor")),
        transformer_tags=TransformerTags() if "preserves_dtype" in traits else None,
        classifier_tags=ClassifierTags() if kind == "classifier" else None,
        regressor_tags=RegressorTags() if kind == "regressor" else None,
    )
    # `positive_only` names a field of both the input and the target, and means the input here.
    groups = (
        tags,
        tags.input_tags,
        tags.target_tags,
        tags.transformer_tags,
        tags.classifier_tags,
        tags.regressor_tags,
    )
    for name, value in traits.items():
        owners = [group for group in groups if hasattr(group, name)]
        if not owners:
            raise ValueError(f"scikit-learn has no tag {name!r} for a {kind}.")
        setattr(owners[0], name, value)
    return tags
