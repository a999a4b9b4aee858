"""Past decisions, replayed on another model or prompt."""
