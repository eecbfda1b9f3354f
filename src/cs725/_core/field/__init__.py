"""Training and decoding of a linear-chain conditional random field.

An attribute is a column of the tokens' rows. A feature is a weight: of an attribute with a label
(a state feature), or of a label followed by a label (a transition feature).
"""
