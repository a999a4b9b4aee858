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
        return read_agents(tuple(settings.SAYSO_AGENTS))


@cache
def read_agents(sources: tuple[str, ...]) -> tuple[dict[str, Agent], dict[str, Agent]]:
    top: dict[str, Agent] = {}
    by_name: dict[str, Agent] = {}
    for source in dict.fromkeys(sources):
        agents = [value for value in vars(_import(source)).values() if isinstance(value, Agent)]
        if not agents:
            raise ImproperlyConfigured(
                f"SAYSO_AGENTS names {source}, which has no agent at its top level. "
                'Add one, such as: support = Agent(name="support")'
            )
        top |= {agent.name: agent for agent in agents}
        _add_with_sub_agents(agents, by_name, source)
    for agent in by_name.values():
        for name in agent.sub_agent_names:
            if name not in by_name:
                raise ImproperlyConfigured(
                    f"Agent '{agent.name}' names the sub-agent '{name}', but SAYSO_AGENTS has only: "
                    f"{', '.join(by_name)}."
                )
    return top, by_name


def _add_with_sub_agents(agents: Iterable[Agent | str], by_name: dict[str, Agent], source: str) -> None:
    for agent in agents:
        if isinstance(agent, str) or by_name.get(agent.name) is agent:
            continue
        if agent.name in by_name:
            raise ImproperlyConfigured(f"Two agents are named '{agent.name}'. Rename the one in {source}.")
        by_name[agent.name] = agent
        _add_with_sub_agents(agent.sub_agents, by_name, source)


def _import(source: str) -> ModuleType:
    is_path = source.endswith(".py") or "/" in source
    path = Path(source).expanduser().resolve()
    if is_path and not (path.is_file() and path.suffix == ".py"):
        raise ImproperlyConfigured(
            f"SAYSO_AGENTS names {source}, but there is no Python file at {path}. Correct the path."
        )
    # Last, so that a user's file can import its neighbours but cannot shadow Sayso's modules.
    folder = str(path.parent if is_path else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return _import_file(path) if is_path else import_module(source)
    except (Exception, SystemExit) as error:
        raise ImproperlyConfigured(
            f"SAYSO_AGENTS names {source}, which cannot be loaded. {_location(error)}{type(error).__name__}: "
            f"{str(error).rstrip('.')}. Fix that, or take it out of SAYSO_AGENTS."
        ) from error


def _import_file(path: Path) -> ModuleType:
    # Use the module's own name if possible, so that a neighbour that imports it gets the same agents.
    known = path.stem.isidentifier() and path.stem not in sys.modules and find_spec(path.stem)
    origin = known.origin if known else getattr(sys.modules.get(path.stem), "__file__", None)
    if origin == str(path):
        return import_module(path.stem)
    spec = spec_from_file_location(f"sayso_agents_{abs(hash(path))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _location(error: BaseException) -> str:
    """The last line of user code in the traceback. A syntax error's message already has its location."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    user_frames = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    return f"{user_frames[-1].filename}, line {user_frames[-1].lineno}: " if user_frames else ""
