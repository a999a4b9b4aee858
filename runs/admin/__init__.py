__all__ = ["history", "projects", "runs"]
