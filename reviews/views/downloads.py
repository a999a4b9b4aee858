"""Streamed downloads, for both the pages and the API."""

from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from reviews.datasets import snapshots
from reviews.datasets.options import Options
from runs.models import Caller


def download(
    request: HttpRequest, chunks: Iterator[str | bytes], name: str, content_type: str
) -> StreamingHttpResponse:
    """Stream a file. Under ASGI, Django would gather a plain iterator into memory first."""

    async def one_by_one() -> AsyncIterator[str | bytes]:
        pull = sync_to_async(lambda: next(chunks, None))
        while (chunk := await pull()) is not None:
            yield chunk

    content = one_by_one() if isinstance(request, ASGIRequest) else chunks
    response = StreamingHttpResponse(content, content_type)
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response


def download_export(
    request: HttpRequest, format: str, options: Options, *, by: Caller, origins: bool = False
) -> StreamingHttpResponse:
    export = snapshots.start_export(format, options, by=by)
    if origins:
        return download(request, export.origin_chunks(), f"{format}-origins.jsonl", snapshots.JSON_LINES)
    return download(request, export.chunks(), f"{format}.jsonl", snapshots.JSON_LINES)
