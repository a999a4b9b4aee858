"""Remote AG-UI agents."""

from datetime import datetime

from ninja import Field, Query, Router, Schema, Status
from pydantic import ConfigDict

from runs.agui import registration
from runs.api.base import ApiRequest, Page, Paging, paginate
from runs.models.access import ADMINS
from runs.models.remote import Dialect, RemoteAgent
from runs.protocol.errors import NotFound
from runs.protocol.strict_json import Json
from runs.starting import register_remote

router = Router(tags=["AG-UI"])


class AgentAddress(Schema):
    model_config = ConfigDict(extra="forbid")

    url: str = Field(description="Its AG-UI endpoint: http or https. Redirects are not followed.")
    dialect: Dialect | None = Field(None, description="By default it is detected from each interrupt.")
    headers: dict[str, str] | None = Field(None, description="Stored encrypted, and never shown again.")
    timeout: float = Field(registration.DEFAULT_TIMEOUT, description="Seconds of silence that fail a run.")
    system_prompt: str | None = Field(None, description="What its model is told, for exports. Needs `tools`.")
    tools: list[Json] | None = Field(
        None, description="Its model's tools in OpenAI's chat form, for exports."
    )

    def options(self) -> Json:
        options: Json = {
            "dialect": self.dialect or Dialect.AUTO,
            "headers": self.headers,
            "timeout": self.timeout,
        }
        if self.model_fields_set & {"system_prompt", "tools"}:
            options["model_input"] = registration.ModelInput(self.system_prompt or "", self.tools)
        return options


class NewAgent(AgentAddress):
    name: str


class AgentOut(Schema):
    name: str
    url: str
    dialect: str
    header_names: list[str]
    timeout: float
    system_prompt: str
    tools: list[Json] | None
    created_at: datetime


@router.post("/agents", response={201: AgentOut}, summary="Register a remote agent")
def register_agent(request: ApiRequest, body: NewAgent) -> Status[RemoteAgent]:
    """Admins only. `POST /invocations` then starts it by its name."""
    return Status(201, register_remote(body.name, body.url, by=request.auth, **body.options()))


@router.get("/agents", response=Page[AgentOut], summary="List remote agents")
def list_agents(request: ApiRequest, paging: Query[Paging]) -> Json:
    request.auth.require(ADMINS, "list remote agents")
    return paginate(request.auth.project.remote_agents.all(), paging, ("name",), list)


@router.put("/agents/{name}", response=AgentOut, summary="Change a remote agent")
def change_agent(request: ApiRequest, name: str, body: AgentAddress) -> RemoteAgent:
    """Without `headers`, the stored ones stay, provided that the server is the same.

    `system_prompt` and `tools` are replaced together, and stay if neither is given.
    """
    return registration.change(_find(request, name), body.url, by=request.auth, **body.options())


@router.delete("/agents/{name}", response={204: None}, summary="Remove a remote agent")
def remove_agent(request: ApiRequest, name: str) -> Status[None]:
    """Its runs stay. Refused while one is unfinished."""
    registration.remove(_find(request, name), by=request.auth)
    return Status(204, None)


def _find(request: ApiRequest, name: str) -> RemoteAgent:
    request.auth.require(ADMINS, "manage remote agents")
    if agent := request.auth.project.remote_agents.filter(name=name).first():
        return agent
    raise NotFound("There is no such remote agent in this project.")
