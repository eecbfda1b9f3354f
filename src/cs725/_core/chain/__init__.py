"""Viterbi, the best paths, forward-backward and path sampling on a linear chain.

Compiled code calls `Chain` through ``chain.pxd``, one sequence at a time. Python code uses the
functions of `passes`, which take many sequences, and of `paths`.
"""
