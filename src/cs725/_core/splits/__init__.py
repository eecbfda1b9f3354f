"""Split scans: exact decision trees.

``ordering`` sorts the data once, ``criteria`` scores cuts, ``search`` and ``subsets`` find a
column's best split, ``growth`` splits the nodes, and ``grower`` runs one fit. ``walk`` and
``pruning`` work on the arrays of a finished tree.
"""
