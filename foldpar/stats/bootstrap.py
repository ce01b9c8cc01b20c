"""Efron's .632 and .632+ estimates. All figures are losses: lower is better."""


def point_632(apparent: float, out_of_bag: float) -> float:
    return 0.368 * apparent + 0.632 * out_of_bag


def point_632_plus(apparent: float, out_of_bag: float, no_information: float) -> float:
    """Leans further to the out-of-bag loss the more the model overfits."""
    capped = min(out_of_bag, no_information)
    overfitting = (capped - apparent) / (no_information - apparent) if capped > apparent else 0.0
    weight = 0.368 * 0.632 * overfitting / (1 - 0.368 * overfitting)
    return point_632(apparent, out_of_bag) + (capped - apparent) * weight
