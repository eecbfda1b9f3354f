NOT_TABULAR = {
    "CRF": "X and y are lists of sequences.",
    "WindowFeatures": "X is a list of sequences of tokens.",
}
