"""Models behind OpenAI-compatible servers. Importing this package does not import the SDK."""

from runs.hosted.providers.asking import ask_model
from runs.hosted.providers.single import ask_once, check_model_choice, chosen_model
from runs.hosted.providers.types import ModelError, ModelSettings, Piece, PromptTooLong, Reply, Stopped

__all__ = [
    "ModelError",
    "ModelSettings",
    "Piece",
    "PromptTooLong",
    "Reply",
    "Stopped",
    "ask_model",
    "ask_once",
    "check_model_choice",
    "chosen_model",
]
