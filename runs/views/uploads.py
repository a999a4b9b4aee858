"""Importing from the browser."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from runs.importers.files import reading_order
from runs.importers.registry import format_named, formats
from runs.importers.upload_state import stop_upload, store_upload
from runs.models.access import PEOPLE
from runs.models.uploads import Upload
from runs.views.confirmation import ask_first
from runs.views.pages import PageRequest, page


@page(PEOPLE, methods=("GET", "POST"))
def uploads(request: PageRequest) -> HttpResponse:
    if request.method == "POST":
        named = request.POST.get("format", "")
        files = sorted(request.FILES.getlist("files"), key=lambda file: reading_order(file.name or ""))
        store_upload(files, format_named(named).name if named else "", by=request.caller)
        return redirect(request.path)
    context = {
        "uploads": request.caller.project.uploads.order_by("-created_at")[:10],
        "formats": sorted(formats()),
    }
    return render(request, "find/upload_list.html" if request.htmx else "find/import.html", context)


@page(PEOPLE, model=Upload, methods=("POST",))
def stop(request: PageRequest, upload: Upload) -> HttpResponse:
    effects = ["The rest of its files are not read.", "The runs imported so far are kept."]
    ask_first(request, f"Stop importing {upload}?", effects, button="Stop the import", back="/runs/import/")
    stop_upload(upload, by=request.caller)
    return redirect("/runs/import/")
