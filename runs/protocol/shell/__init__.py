"""Shell commands: how bash would parse one, and how it compares with a rule's words.

`parser` gives a command's parts. `options` and `programs` hold what is known about the programs in them.
`prefixes` compares a command with the words that a rule allows or restricts. `compound` splits it first.
`known` lists what is safe, and `access` judges where it reaches, with `paths`. `effects` is for reviewers.
"""

from runs.protocol.shell.parser import LONGEST_COMMAND, Command, Part, Redirect, is_compound, parse
from runs.protocol.shell.words import Word

__all__ = ["LONGEST_COMMAND", "Command", "Part", "Redirect", "Word", "is_compound", "parse"]
