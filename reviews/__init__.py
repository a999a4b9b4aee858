"""Answers, rules, notifications, labels and datasets."""

SAYSO_PACKAGE = True  # agentsite/home.py looks for this marker.
