"""Labelling runs: their steps, annotations, batches, and agreement between raters."""
