"""The kinds of agent that the page offers, and the steps that connect each.

Examples are read from the docs and from `client/examples/`, where tests run them.
"""

import json
import re
import shlex
from dataclasses import dataclass

from django.conf import settings


@dataclass(frozen=True)
class Step:
    text: str  # Markdown.
    code: str
    language: str = "sh"


@dataclass(frozen=True)
class Choice:
    key: str
    label: str
    group: str
    steps: list[Step]


def choices(server_url: str, client_url: str, secret: str, project: str) -> list[Choice]:
    variables = f"export SAYSO_URL={shlex.quote(server_url)}\nexport SAYSO_TOKEN={secret}"
    set_variables = Step("Paste this into a terminal.", variables)

    def requirement(extra: str = "") -> str:
        name = f"sayso-client[{extra}]" if extra else "sayso-client"
        return shlex.quote(f"{name} @ {client_url}")

    def python_steps(example: str, extra: str = "", packages: str = "") -> list[Step]:
        install = f"pip install {requirement(extra)} {packages}".strip() + f"\n{variables}"
        needs = "It calls a model, so first set `OPENAI_API_KEY`, and set `SAYSO_MODEL` to the model's name."
        return [
            Step("Paste this into a terminal, in your agent's virtual environment.", install),
            Step("Save this as `try_sayso.py`.", example, "python"),
            Step(f"Run it. {needs if 'SAYSO_MODEL' in example else ''}", "python try_sayso.py"),
        ]

    def framework(key: str, label: str, file: str, extra: str = "", packages: str = "") -> Choice:
        steps = python_steps(read_file(f"client/examples/{file}"), extra, packages)
        return Choice(key, label, "Framework", steps)

    def coding_agent(key: str, label: str, note: str = "") -> Choice:
        commands = re.sub(r" +#.*", "", read_block("docs/coding-agents.md", "sayso-hook install"))
        install = f"uv tool install {requirement()}\n{variables}"
        hooks = f"Add the hooks and test them, then restart {label}. {note}"
        rules = (
            "Every call now waits in the inbox. To allow reads without asking, run this on Sayso's server."
        )
        steps = [
            Step("Paste this into a terminal. It needs `uv`, on Linux or macOS.", install),
            Step(hooks, commands.replace("claude-code", key)),
            Step(rules, f"sayso rules apply --preset coding --project {shlex.quote(project)}"),
        ]
        return Choice(key, label, "Coding agent", steps)

    function = python_steps(read_block("client/README.md", "@sayso.gate"))
    typescript = [
        set_variables,
        Step("Save this as `try_sayso.mts`.", read_block("docs/api.md", "fetch("), "typescript"),
        Step("Run it.", "npx tsx try_sayso.mts"),
    ]
    curl = [
        set_variables,
        Step("Start a run, and ask for permission.", read_block("docs/api.md", "api() {")),
        Step(
            "Answer in the inbox. Then spend the approval, and report.", read_block("docs/api.md", "/start")
        ),
    ]
    mcp_settings = json.loads(read_block("docs/mcp.md", "mcpServers"))
    for server in mcp_settings["mcpServers"].values():
        server["env"] = {"SAYSO_URL": server_url, "SAYSO_TOKEN": secret}
    mcp = [
        Step(
            "Install the gateway. It needs `uv`.", f"uv tool install --python '>=3.11' {requirement('mcp')}"
        ),
        Step(
            "Add this to your MCP client's settings, with your own server's command after `--`. "
            "Then restart the client, and have it call a tool.",
            json.dumps(mcp_settings, indent=2),
            "json",
        ),
    ]
    exporter = (
        f"export OTEL_EXPORTER_OTLP_ENDPOINT={shlex.quote(server_url)}\n"
        f"export OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20{secret}"
    )
    traces = [
        Step(
            "If your agent exports traces over OTLP/HTTP, these lines are all that it needs. Each trace "
            "becomes a run to read and label. A trace cannot ask for approval.",
            exporter,
        ),
        Step(
            "To try it with a sample agent, install these.",
            "pip install 'pydantic-ai-slim[openai]' opentelemetry-sdk opentelemetry-exporter-otlp-proto-http",
        ),
        *python_steps(read_block("docs/traces.md", "OTLPSpanExporter"))[1:],
    ]
    return [
        Choice("python", "A Python function", "Your own code", function),
        Choice("typescript", "TypeScript", "Your own code", typescript),
        Choice("http", "Plain HTTP", "Your own code", curl),
        coding_agent("claude-code", "Claude Code"),
        coding_agent("codex", "Codex", "The test fails until you enter `/hooks` in Codex and trust them."),
        coding_agent("gemini", "Gemini CLI", "It runs hooks only in folders that you have trusted."),
        coding_agent("cursor", "Cursor"),
        framework("langchain", "LangChain", "with_langchain.py", "langchain", "langchain-openai"),
        framework("langgraph", "LangGraph", "with_langgraph.py", "langchain"),
        framework("pydantic-ai", "pydantic-ai", "with_pydantic_ai.py", "pydantic-ai", "openai"),
        framework("openai-agents", "OpenAI Agents SDK", "with_openai_agents.py", "openai-agents"),
        framework("openai", "A loop on the openai SDK", "plain.py", packages="openai"),
        framework("aury", "aury-agent (Python 3.13)", "with_aury.py", "aury"),
        framework("harness", "react-agent-harness", "with_harness.py", "harness"),
        Choice("mcp", "An MCP server", "Server", mcp),
        Choice("opentelemetry", "OpenTelemetry", "Traces", traces),
    ]


def read_file(path: str) -> str:
    return (settings.SAYSO_ASSETS / path).read_text(encoding="utf-8").strip()


def read_block(path: str, text: str) -> str:
    """The first code block of a Markdown file that contains `text`."""
    for block in re.findall(r"^```\w*\n(.*?)\n```$", read_file(path), re.DOTALL | re.MULTILINE):
        if text in block:
            return block
    raise LookupError(f"{path} has no code block that contains '{text}'.")
