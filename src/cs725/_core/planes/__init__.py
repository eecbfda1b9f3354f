"""Cutting plane and block-coordinate Frank-Wolfe over an argmax oracle.

`ascent` has the solvers, `bundle` one sample's planes, and `oracle` what they ask of a problem.
`interior` finishes small problems on which the solvers stall.
`class_oracle`, `chain_oracle` and `python_oracle` answer for the three kinds of problem.
"""
