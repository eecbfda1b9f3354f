import cs725.distributions

NOT_TABULAR = dict.fromkeys(
    cs725.distributions.__all__,
    "The checks pass y as the second argument of fit, where a distribution takes sample_weight, "
    "and data outside most supports. tests/distributions/test_protocol.py stands in for them.",
)
