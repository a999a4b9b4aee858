"""A private copy of a folder: its sandbox, its snapshots, and writing its changes back."""
