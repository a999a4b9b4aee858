"""Workspaces in hosted runs: the tools, the request to apply changes, reverts and forks."""
