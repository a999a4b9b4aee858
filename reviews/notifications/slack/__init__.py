"""Answering from Slack. Only `api.py` and `socket_mode.py` import `slack_sdk`, and only while Slack is on."""
