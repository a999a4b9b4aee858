"""The presets, met by the calls that each coding agent's hook sends."""

import pytest

from reviews.actions.rule_presets import PRESETS, preset_rules
from reviews.actions.rules import RuleDraft, build_rule
from reviews.forms.rules import RuleForm, as_typed
from reviews.reports.backtest import backtest
from runs.models import Caller
from runs.protocol.rules import Call, Terms, decide

CWD = "/home/sam/my shop"
SHELL_TOOLS = ("Bash", "run_shell_command", "Shell")


def shell(*commands):
    return [(tool, {"command": command}) for command in commands for tool in SHELL_TOOLS]


def patch(*lines):
    return "apply_patch", {"command": "\n".join(["*** Begin Patch", *lines, "*** End Patch\n"])}


READS = [
    *shell("ls -la", f"cat '{CWD}/a.py' .gitignore", "git status && git diff", "rg -n total src | head"),
    *shell("grep -rn total . --include='*.py'", "rg -l total .", "find . -name '*.py'", "cat src/*.py"),
    *shell("cat .eslintrc.json .python-version", "cat src/token.py", "cat node_modules/a/package.json"),
    ("Bash", {"command": "cd src && ls", "description": "List", "timeout": 5}),
    ("run_shell_command", {"command": "ls", "dir_path": "src"}),
    ("Read", {"file_path": f"{CWD}/app/[id]/page.tsx", "limit": 20}),
    ("Read", {"file_path": f"{CWD}/CLAUDE.md"}),
    ("read_file", {"file_path": "package.json"}),
    ("Glob", {"pattern": "**/*.{ts,tsx}"}),
    ("glob", {"pattern": "**/*", "dir_path": "src"}),
    ("list_directory", {"dir_path": CWD}),
    ("Grep", {"pattern": "total"}),
    ("Grep", {"pattern": "total", "glob": "*.{ts,tsx}", "output_mode": "content", "-n": True}),
    ("Grep", {"pattern": "total", "path": f"{CWD}/a.py", "output_mode": "content"}),
    ("Grep", {"pattern": "total", "type": "py", "output_mode": "content"}),
    ("grep_search", {"pattern": "total", "include_pattern": "src/**/*.py"}),
]
EDITS = [
    *shell("sed -i s/a/b/ a.py && cat a.py", "cat > a.py <<'E'\nx\nE", "rm a.py", "cp a.py b.py"),
    ("Write", {"file_path": f"{CWD}/a.py", "content": "x"}),
    ("Edit", {"file_path": f"{CWD}/a.py", "old_string": "a", "new_string": "b"}),
    ("write_file", {"file_path": "a.py", "content": "x"}),
    ("replace", {"file_path": "a.py", "old_string": "a", "new_string": "b", "instruction": "Fix"}),
    patch("*** Update File: a.py", "*** Move to: b.py", "@@", "-a", "+b"),
]
NEVER = [
    *shell(
        "cat .env", "cat .en?", "cat .e''nv", "cat < .env", "cat config/prod.env", "cat *", "head k/*.pem"
    ),
    *shell("grep -r KEY .", "grep -r KEY src", "grep -r --include='*' KEY", "grep -r --include=.env KEY ."),
    *shell("grep -r --exclude=a --include='*.py' KEY .", "git grep KEY", "git show HEAD:.env", "diff a b"),
    *shell("rg --hidden KEY", "rg -uu KEY", "rg -g '*' KEY", "rg -tsh KEY", "rg KEY .env", "git diff '*env'"),
    *shell("cp .env a.txt", "mv prod.env a.txt", "cp a.py prod.env", "ls; cat id_rsa", "cd .claude", "env"),
    *shell(
        "echo x > .claude/settings.json", "rm .codex/hooks.json", "echo x >> AGENTS.md", "cp a/CLAUDE.md ."
    ),
    *shell("bash", "python3", "node -i", "ls | sh", "pytest", "cat /etc/passwd"),
    *shell("grep -rl ^KEY=a .", "grep -rc ^KEY=a", "grep -rq ^KEY=a . && echo yes", "rg -L KEY"),
    *shell("cat token.json", "cat api_key.txt", "cat passwords.txt", "cat deploy_key", "cat prod.envrc"),
    *shell("echo x > venv/bin/sayso-hook", "touch py/lib/site-packages/a.pth", "rm node_modules/a/cli.js"),
    *shell("git grep -l ^KEY=a"),
    ("Grep", {"pattern": "^KEY=a", "glob": ".env"}),
    ("Grep", {"pattern": "^KEY=a", "glob": "*", "output_mode": "count"}),
    ("Bash", {"command": "ls", "dangerouslyDisableSandbox": True}),
    ("run_shell_command", {"command": "cat settings.json", "dir_path": ".gemini"}),
    ("Shell", {"command": "cat passwd", "working_directory": "/etc"}),
    *(
        ("Read", {"file_path": path})
        for path in (f"{CWD}/.ENV", f"{CWD}/../a", f"{CWD}2/a", "~/a", "a/.env.local")
    ),
    ("Glob", {"pattern": "/etc/*"}),
    ("Glob", {"pattern": "{..,a}/*"}),
    ("Grep", {"pattern": "KEY", "output_mode": "content"}),
    ("Grep", {"pattern": "KEY", "path": ".env"}),
    ("Grep", {"pattern": "KEY", "glob": "* a.py", "output_mode": "content"}),
    ("Grep", {"pattern": "KEY", "type": "py", "glob": "*", "output_mode": "content"}),
    ("grep_search", {"pattern": "KEY"}),
    ("Write", {"file_path": f"{CWD}/.mcp.json", "content": ""}),
    ("Edit", {"file_path": f"{CWD}/CLAUDE.local.md", "old_string": "a", "new_string": "b"}),
    ("write_file", {"file_path": ".cursor/hooks.json", "content": ""}),
    patch("*** Add File: a.py", "+a", "  *** Delete File: .codex/hooks.json"),
    patch("*** Update File: a.py", "*** Move to: ../a.py"),
    ("mcp__db__query", {"command": "ls"}),
]


def allowed(preset, calls, cwd=CWD, agent="claude-code"):
    rules = [
        Terms(**{key: value for key, value in each.items() if key != "name"}) for each in preset_rules(preset)
    ]
    return [call for call in calls if decide(rules, Call(*call, agent, cwd=cwd)).effect == "allow"]


def test_each_preset_allows_its_calls_and_no_others():
    assert allowed("coding", [*READS, *EDITS, *NEVER]) == READS
    assert allowed("coding-edits", [*READS, *EDITS, *NEVER]) == [*READS, *EDITS]
    assert allowed("coding", [("Grep", {"pattern": "KEY"})], agent="cursor") == []


def test_another_agents_tools_of_the_same_names_are_not_allowed():
    lists = [(tool, {}) for tool in ("TodoWrite", "update_plan", "write_todos")]
    assert allowed("coding-edits", [*READS, *EDITS, *lists], cwd="", agent="billing") == []
    assert allowed("coding", lists, agent="codex") == [("update_plan", {})]


@pytest.mark.parametrize("cwd", ["", "/", "/home/sam/.claude", "/home/sam/.ssh", "/app/.git/hooks"])
def test_nothing_is_allowed_without_a_folder_to_work_in(cwd):
    assert allowed("coding-edits", [*READS, *EDITS], cwd) == []


@pytest.mark.parametrize("cwd", ["/home/sam", "/Users/sam/", "/root", "/home", "/etc/ssl", "/usr/local/bin"])
def test_a_home_or_a_system_folder_is_not_a_folder_to_work_in(cwd):
    assert allowed("coding-edits", [*READS, *EDITS], cwd) == []


@pytest.mark.parametrize("cwd", ["/app/.claude/worktrees/fix", "/usr/src/app", "/root/shop", "/var/www"])
def test_a_worktree_or_a_containers_project_is_a_folder_to_work_in(cwd):
    assert allowed("coding-edits", shell("rm a.py"), cwd) == shell("rm a.py")


def test_the_rules_are_valid_and_decide_requests_by_their_folder(admin, agent):
    rules = preset_rules(PRESETS[-1])
    assert len({rule["name"] for rule in rules}) == len(rules)
    assert {admin.api.post("/rules", rule).status_code for rule in rules} == {201}

    def is_approved(cwd):
        body = {"hitl_type": "permission", "tool_name": "Bash", "arguments": {"command": "cat /app/a.py"}}
        return agent.api.post("/requests", body | {"data": {"cwd": cwd}}).json()["answer"] is not None

    assert [is_approved(cwd) for cwd in ("/app", "/other", ["/app"])] == [True, False, False]
    assert backtest(admin.project.rules.get(name="Coding: Bash only reads")).decided == 1


def test_each_rule_comes_back_unchanged_from_the_editor(admin):
    by = Caller.system(admin.project)
    no_folders = {"tool": "sh", "effect": "allow", "when": [{"path": "cmd", "op": "only_reads", "value": []}]}
    for fields in [*preset_rules("coding-edits"), no_folders]:
        rule = build_rule(RuleDraft.model_validate(fields), by)
        form = RuleForm(as_typed(rule), by, None)
        assert form.is_valid(), form.errors
        assert form.rule.when == rule.when
