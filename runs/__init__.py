"""Runs, their requests, and the drivers that advance them."""

SAYSO_PACKAGE = True  # agentsite/home.py looks for this marker.
