"""`sayso-hook`: gates the tool calls of Claude Code, Codex, Gemini CLI and Cursor.

It starts on every tool call, so it uses only the standard library.
"""
