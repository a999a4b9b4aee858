"""A model's second opinion on a tool call, and its backtest."""
