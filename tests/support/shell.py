from types import SimpleNamespace

import tree_sitter


def watch_parser(monkeypatch, note):
    """Call `note` with each text that tree-sitter is given."""
    real = tree_sitter.Parser

    def watched(language):
        def parse(source):
            note(source.decode())
            return real(language).parse(source)

        return SimpleNamespace(parse=parse)

    monkeypatch.setattr(tree_sitter, "Parser", watched)
