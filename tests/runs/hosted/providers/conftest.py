import threading

import pytest

from runs.hosted.providers import ModelSettings, ask_model, asking


class Asker:
    def __init__(self):
        self.pieces, self.stop = [], threading.Event()

    def __call__(self, messages=None, tools=(), on_piece=None, **settings):
        return ask_model(
            ModelSettings(**{"model": "scripted"} | settings),
            messages or [{"role": "user", "content": "Hello"}],
            list(tools),
            on_piece=on_piece or self.pieces.append,
            stop=self.stop,
        )

    def text(self, kind):
        return "".join(piece.text for piece in self.pieces if piece.kind == kind)


@pytest.fixture
def ask(model, monkeypatch):
    monkeypatch.setattr(asking, "FIRST_WAIT_SECONDS", 0.001)
    return Asker()
