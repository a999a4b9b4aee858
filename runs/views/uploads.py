"""Importing from the browser."""

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from runs.importers.files import reading_order
from runs.importers.registry import format_named, formats
from runs.importers.upload_state import stop_upload, store_upload
from runs.models.access import PEOPLE
from runs.models.uploads import Upload
from runs.views.confirmation import ask_first
from runs.views.form_base import Form, RawText, cleaned
from runs.views.pages import PageRequest, page


class UploadForm(Form):
    format = RawText()


@page(PEOPLE, methods=("GET", "POST"))
def uploads(request: PageRequest) -> HttpResponse:
    if request.method == "POST":
        named = cleaned(UploadForm(request.POST))["format"]
        files = sorted(request.FILES.getlist("files"), key=lambda file: reading_order(file.name or ""))
        store_upload(files, format_named(named).name if named else "", by=request.caller)
        return redirect(request.path)
    latest = request.caller.project.uploads.order_by("-created_at")[:10]
    context = {"uploads": latest, "formats": sorted(formats())}
    return render(request, "find/upload_list.html" if request.htmx else "find/import.html", context)


@page(PEOPLE, model=Upload, methods=("POST",))
def stop(request: PageRequest, upload: Upload) -> HttpResponse:
    effects = ["The rest of its files are not read.", "The runs imported so far are kept."]
    ask_first(
        request, f"Stop importing {upload}?", effects, button="Stop the import", back=reverse("uploads")
    )
    stop_upload(upload, by=request.caller)
    return redirect("uploads")
