"""The run page.

A `Window` reads a slice of a run's blocks, `build_tree` nests them, and a `Page` turns the tree into parts. A
fresh page renders every part, and a live frame sends those that changed, so the two cannot differ.
"""
