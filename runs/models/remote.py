"""Agents that run on other people's AG-UI servers."""

from django.db import models
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.invocations import Invocation


class Dialect(models.TextChoices):
    """What an agent expects as the answer to an interrupt."""

    AUTO = "auto", "Detect from each interrupt"
    SPEC = "spec", "AG-UI specification"
    BATCHED = "langchain-batched", "LangChain middleware, batched"
    PER_CALL = "langchain-per-call", "LangChain middleware, per call"
    AGENT_INBOX = "langchain-inbox", "LangChain Agent Inbox"
    BARE = "langgraph", "Bare LangGraph interrupt()"


class RemoteAgent(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="remote_agents", db_index=False)
    name = Name()
    url = SafeText()
    dialect = models.CharField(max_length=20, choices=Dialect, default=Dialect.AUTO)
    header_names = ExactJSON(default=list)
    sealed_headers = models.TextField(editable=False)
    timeout = models.FloatField(default=120, help_text="Seconds of silence after which a stream has stalled.")
    # AG-UI does not carry what the agent's model is given, so an admin may state it for training data.
    system_prompt = SafeText()
    tools = ExactJSON(help_text="In OpenAI's chat form. Null if neither they nor the prompt were stated.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_remote_agent_per_name")]

    def __str__(self) -> str:
        return self.name


class RemoteThread(models.Model):
    """What each POST to a remote agent carries. It belongs to the agent's latest run in a session.

    It is a row of its own because it can be large, and the run's row is read at every write.
    """

    invocation = models.OneToOneField(Invocation, models.CASCADE, related_name="remote_thread")
    thread_id = Name()
    messages = ExactJSON(default=list, help_text="In AG-UI's form, as the agent last reported them.")
    state = ExactJSON(default=dict)
    call_blocks = ExactJSON(default=dict, help_text="The block of each tool call of the run, by call id.")
    settled = models.BooleanField(default=True, help_text="The agent's last word on it was a success.")

    def __str__(self) -> str:
        return self.thread_id
