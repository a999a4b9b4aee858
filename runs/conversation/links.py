"""Links into a run's page."""

from urllib.parse import urlencode
from uuid import UUID

from django.urls import reverse


def block_url(run_id: UUID, block_id: str, page_id: UUID | None = None) -> str:
    """The link to a block, on its own run's page or on an ancestor's."""
    inner = {"of": run_id} if page_id and page_id != run_id else {}
    return reverse("run", args=[page_id or run_id]) + "?" + urlencode({"block": block_id, **inner})
