import sys

import pytest
from django.core.exceptions import ImproperlyConfigured

from runs.hosted import registry

HEAD = "from runs.agent import Agent, tool\n"


@pytest.fixture
def load(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    registry.read_agents.cache_clear()

    def write_and_load(sources, **files):
        for name, source in files.items():
            (tmp_path / f"{name}.py").write_text(HEAD + source)
        settings.SAYSO_AGENTS = sources
        return registry.load()

    yield write_and_load
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def test_paths_and_modules_are_loaded_and_may_import_each_other(load):
    agents = load(
        ["shop_a.py", "shop_b", "json.py"],
        shop_a="a = Agent(name='a', sub_agents=[Agent(name='helper')])",
        shop_b="from shop_a import a\nb = Agent(name='b', sub_agents=[a, 'c'])",
        json="c = Agent(name='c')",
    )
    assert list(agents) == ["a", "b", "c"]
    assert registry.find("helper").name == "helper"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def broken(:", r"SyntaxError.*broken\.py, line 2"),
        ("\nimport no_such_package", r"broken\.py, line 3: ModuleNotFoundError"),
        ("raise SystemExit(1)", "SystemExit"),
        ("x = 1", "no agent at its top level"),
        ("a = Agent(name='x')\nb = Agent(name='x')", "Two agents are named 'x'"),
        ("a = Agent(name='x', sub_agents=['y'])", "names the sub-agent 'y'"),
        ("a = Agent(name='x', tools=['refund'])", "line 2: TypeError: A tool must be a function"),
        ("a = Agent(name='x', api='soap')", "api must be"),
        ("a = Agent(name='')", "name: must be a string"),
        ("def f(): ...\na = Agent(name='x', tools=[f, f])", "two tools are named 'f'"),
        ("@tool\ndef f(*rest): ...", r"Tool 'f' cannot be described.*\*rest"),
        ("import socket\n@tool\ndef f(s: socket.socket): ...", "Tool 'f' cannot be described"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(load, source, words):
    with pytest.raises(ImproperlyConfigured, match=words):
        load(["broken.py"], broken=source)


@pytest.mark.parametrize(
    ("source", "words"), [("gone.py", "no Python file"), ("gone.agents", "No module named")]
)
def test_a_missing_source_is_named(load, source, words):
    with pytest.raises(ImproperlyConfigured, match=f"{source}.*{words}"):
        load([source])
