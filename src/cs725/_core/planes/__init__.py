"""Cutting plane and block-coordinate Frank-Wolfe over an argmax oracle.

`ascent` has the solvers, `bundle` one sample's planes, and `oracle` what they ask of a problem.
`class_oracle`, `chain_oracle` and `python_oracle` answer for the three kinds of problem.
"""
