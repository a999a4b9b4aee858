"""The agents of the `SAYSO_AGENTS` modules, by name."""

import sys
import threading
import traceback
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from runs.agent.agents import Agent

_loading = threading.RLock()


def load() -> dict[str, Agent]:
    """The agents that can be started: those at the top level of a module."""
    return _agents()[0]


def find(name: str) -> Agent | None:
    """Any agent, even one that is only another's sub-agent."""
    return _agents()[1].get(name)


def _agents() -> tuple[dict[str, Agent], dict[str, Agent]]:
    with _loading:
        return _read(tuple(settings.SAYSO_AGENTS))


@cache
def _read(sources: tuple[str, ...]) -> tuple[dict[str, Agent], dict[str, Agent]]:
    top: dict[str, Agent] = {}
    every: dict[str, Agent] = {}
    for source in dict.fromkeys(sources):
        agents = [value for value in vars(_import(source)).values() if isinstance(value, Agent)]
        if not agents:
            raise ImproperlyConfigured(
                f"SAYSO_AGENTS names {source}, which has no agent at its top level. "
                'Add one, such as: support = Agent(name="support")'
            )
        top |= {agent.name: agent for agent in agents}
        _add_with_sub_agents(agents, every, source)
    for agent in every.values():
        for name in agent.sub_agent_names:
            if name not in every:
                raise ImproperlyConfigured(
                    f"Agent '{agent.name}' names the sub-agent '{name}', but SAYSO_AGENTS has only: "
                    f"{', '.join(every)}."
                )
    return top, every


def _add_with_sub_agents(agents: Iterable[Agent | str], every: dict[str, Agent], source: str) -> None:
    for agent in agents:
        if isinstance(agent, str) or every.get(agent.name) is agent:
            continue
        if agent.name in every:
            raise ImproperlyConfigured(f"Two agents are named '{agent.name}'. Rename the one in {source}.")
        every[agent.name] = agent
        _add_with_sub_agents(agent.sub_agents, every, source)


def _import(source: str) -> ModuleType:
    is_path = source.endswith(".py") or "/" in source
    path = Path(source).expanduser().resolve()
    if is_path and not (path.is_file() and path.suffix == ".py"):
        raise ImproperlyConfigured(
            f"SAYSO_AGENTS names {source}, but there is no Python file at {path}. Correct the path."
        )
    # Last, so that a user's file can import its neighbours but hides none of our modules.
    folder = str(path.parent if is_path else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return _import_file(path) if is_path else import_module(source)
    except (Exception, SystemExit) as error:
        raise ImproperlyConfigured(
            f"SAYSO_AGENTS names {source}, which cannot be loaded. {_place(error)}{type(error).__name__}: "
            f"{str(error).rstrip('.')}. Fix that, or take it out of SAYSO_AGENTS."
        ) from error


def _import_file(path: Path) -> ModuleType:
    # By its own name where possible, so that a neighbour that imports it gets the same agents.
    known = path.stem.isidentifier() and path.stem not in sys.modules and find_spec(path.stem)
    origin = known.origin if known else getattr(sys.modules.get(path.stem), "__file__", None)
    if origin == str(path):
        return import_module(path.stem)
    spec = spec_from_file_location(f"sayso_agents_{abs(hash(path))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _place(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through. A syntax error names its own."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    theirs = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    return f"{theirs[-1].filename}, line {theirs[-1].lineno}: " if theirs else ""
