"""Ready-made rules for the tools of Claude Code, Codex, Gemini CLI and Cursor.

They only allow. A call that none of them covers goes to a reviewer, as it would without them.
"""

from runs.protocol.conditions import ALL_ARGUMENTS, WORKING_FOLDER
from runs.protocol.errors import Invalid
from runs.protocol.shell.paths import SOURCE_TYPES
from runs.protocol.strict_json import Json

PRESETS = ("coding", "coding-edits")

_TO_DO_TOOLS = {"claude-code": "TodoWrite", "codex": "update_plan", "gemini": "write_todos"}
_GREP_OPTIONS = "pattern -i -n -A -B -C context head_limit offset multiline"
_GEMINI_GREP_OPTIONS = "pattern case_sensitive fixed_strings context before after total_max_matches"


def preset_rules(preset: str) -> list[Json]:
    """Each rule has the fields of `POST /rules`. `coding-edits` is `coding` and further rules."""
    if preset not in PRESETS:
        raise Invalid(f"there is no such preset; choose {' or '.join(PRESETS)}", field="preset")
    reading = [*_shell_rules("only_reads", "reads"), *_reading_rules(), *_search_rules()]
    return reading if preset == "coding" else [*reading, *_shell_rules("only_edits", "edits"), *_edit_rules()]


def _rule(tool: str, does: str, uses: dict[str, str], others: str = "", *conditions: Json) -> Json:
    """`uses` says what each argument that names files is. `others` are the harmless arguments beside them."""
    when = [{"path": path, "op": "project_files", "value": use} for path, use in uses.items()]
    # An argument that a later version adds could lead anywhere.
    known = {"path": ALL_ARGUMENTS, "op": "only_keys", "value": [*uses, *others.split()]}
    return {
        "name": f"Coding: {tool} {does}",
        "tool": tool,
        "effect": "allow",
        "when": [*conditions, *when, known],
    }


def _shell_rules(op: str, verb: str) -> list[Json]:
    condition = {"path": "command", "op": op, "value": [WORKING_FOLDER]}
    tools = [
        ("Bash", {}, "description timeout run_in_background"),
        ("run_shell_command", {"dir_path": "folder"}, "description is_background"),
        ("Shell", {"cwd": "folder", "working_directory": "folder"}, "description timeout is_background"),
    ]
    return [
        _rule(tool, f"only {verb}", {"command": "command", **folders}, others, condition)
        for tool, folders, others in tools
    ]


def _reading_rules() -> list[Json]:
    return [
        _rule("Read", "reads a file", {"file_path": "read"}, "offset limit pages"),
        _rule("read_file", "reads a file", {"file_path": "read"}, "offset limit start_line end_line"),
        _rule("Glob", "lists files", {"pattern": "list", "path": "folder"}),
        _rule("glob", "lists files", {"pattern": "list", "dir_path": "folder"}, "case_sensitive"),
        _rule("list_directory", "lists files", {"dir_path": "folder"}, "ignore"),
        # They name no file, so only the agent's name tells them from another agent's tools.
        *(
            {"name": f"Coding: {tool} keeps a to-do list", "tool": tool, "agent": agent, "effect": "allow"}
            for agent, tool in _TO_DO_TOOLS.items()
        ),
    ]


def _search_rules() -> list[Json]:
    """These tools search hidden files too. So a search must be of source code, or show only files' names.

    A `glob` can select a file that git ignores, and whether that matches gives its text away.
    """
    options = f"{_GREP_OPTIONS} output_mode"
    names_only = {"path": "output_mode", "op": "in", "value": ["files_with_matches", "count"]}
    source_type = {"path": "type", "op": "in", "value": SOURCE_TYPES}
    gemini_names_only = {"path": "names_only", "op": "eq", "value": True}
    folder, gemini_folder = {"path": "folder"}, {"dir_path": "folder"}
    gemini_options = f"{_GEMINI_GREP_OPTIONS} names_only"
    return [
        _rule("Grep", "searches source files", {"glob": "search", **folder}, options),
        _rule("Grep", "searches a source file", {"path": "search"}, options),
        _rule("Grep", "searches a language's files", folder, f"{options} type", source_type),
        _rule("Grep", "names matching files", folder, f"{options} type", names_only),
        # Cursor's tool of the same name shows the lines by default.
        _rule("Grep", "names matching files by default", folder, f"{_GREP_OPTIONS} type")
        | {"agent": "claude-code"},
        _rule(
            "grep_search",
            "searches source files",
            {"include_pattern": "search", **gemini_folder},
            gemini_options,
        ),
        _rule("grep_search", "names matching files", gemini_folder, gemini_options, gemini_names_only),
    ]


def _edit_rules() -> list[Json]:
    file = {"file_path": "edit"}
    return [
        _rule("Write", "writes a file", file, "content"),
        _rule("Edit", "edits a file", file, "old_string new_string replace_all"),
        _rule("MultiEdit", "edits a file", file, "edits"),
        _rule(
            "NotebookEdit",
            "edits a notebook",
            {"notebook_path": "edit"},
            "cell_id cell_type edit_mode new_source",
        ),
        _rule("apply_patch", "edits files", {"command": "patch"}),
        _rule("write_file", "writes a file", file, "content"),
        _rule("replace", "edits a file", file, "old_string new_string instruction allow_multiple"),
    ]
