"""The Django admin. Django imports this package at start-up, which registers these pages."""

from runs.admin import records, runs

__all__ = ["records", "runs"]
