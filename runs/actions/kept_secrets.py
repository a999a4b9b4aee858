"""Deleting the run that marked a value secret must not unmask it in the rest of its session."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.db.models import QuerySet

from runs.masking.sessions import SecretFinder
from runs.models import Block, Event, Invocation, Session
from runs.models.blocks import with_data
from runs.models.masking import Masked
from runs.protocol import strict_json
from runs.protocol.masker import Masker


def keep_repeated_secrets(doomed: QuerySet[Invocation]) -> None:
    """Call before deleting runs, with their sessions locked. A secret that no other run holds is not kept."""
    others = Invocation.objects.filter(session__in=doomed.values("session")).exclude(
        pk__in=doomed.values("pk")
    )
    one_of_each = dict(others.values_list("session", "pk"))
    finder = SecretFinder()
    finder.read(one_of_each.values())
    for session_id, run_id in one_of_each.items():
        masker = finder.masker_of(run_id)
        if masker and masker.size:
            unseen = {secret: Masker([secret], credentials=False) for secret in masker.secrets}
            for text in _texts_of(others.filter(session=session_id)):
                unseen = {secret: own for secret, own in unseen.items() if not own.spans(text)}
            schemas = [[tool, schema] for tool, own in masker.schemas.items() for schema in own]
            kept = {"values": sorted(masker.secrets - unseen.keys()), "schemas": schemas}
            Session.objects.filter(pk=session_id).update(kept_secrets=kept)


def _texts_of(runs: QuerySet[Invocation]) -> Iterator[str]:
    for model in apps.get_models():
        # Events are read as their blocks, in which a streamed secret is whole.
        if issubclass(model, Masked) and model is not Event and (path := _path_to_run(model)):
            rows: Any = model._default_manager.filter(**{f"{path}__in": runs})
            for row in with_data(rows) if model is Block else rows:
                yield strict_json.dumps([getattr(row, name) for name in model.masked_columns])


def _path_to_run(model: type[Masked]) -> str | None:
    if model is Invocation:
        return "pk"
    names = {field.name for field in model._meta.fields}
    paths = ("invocation", "request__invocation", "annotation__invocation")
    return next((path for path in paths if path.partition("__")[0] in names), None)
