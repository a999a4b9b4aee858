"""This app's own hooks. Each is called inside the transaction that makes the change."""

from runs.hooks import Hook
from runs.models import HitlRequest

request_reminded: Hook[[HitlRequest]] = Hook()
request_escalated: Hook[[HitlRequest]] = Hook()
request_reopened: Hook[[HitlRequest]] = Hook()  # By a restore. The request keeps its assignment.
request_screened: Hook[[HitlRequest]] = Hook()  # A model's verdict was stored. `version` is unchanged.
