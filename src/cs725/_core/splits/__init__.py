"""Split scans: exact decision trees.

``ordering`` sorts the data once, ``criteria`` scores cuts, ``search`` and ``subsets`` find a
column's best split, and ``growth`` builds the tree. ``walk`` and ``pruning`` work on the arrays of
a finished tree.
"""
