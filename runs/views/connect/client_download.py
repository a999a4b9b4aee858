"""The Python client's source as an archive that pip installs, so that it always matches this server."""

import io
import zipfile
from functools import cache

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

PATTERNS = ("pyproject.toml", "README.md", "LICENSE", "src/**/*.py", "src/**/py.typed")


@require_safe
@never_cache
def download(request: HttpRequest) -> HttpResponse:
    """It needs no sign-in, because pip has none and the source is public."""
    return HttpResponse(_archive(), content_type="application/zip")


@cache
def _archive() -> bytes:
    folder, buffer = settings.SAYSO_ASSETS / "client", io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in sorted(file for pattern in PATTERNS for file in folder.glob(pattern)):
            # An entry made this way has a fixed date, so every server gives the same bytes.
            entry = zipfile.ZipInfo(f"sayso-client/{file.relative_to(folder).as_posix()}")
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
