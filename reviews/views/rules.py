"""The list of rules, the editor with its backtest, and suggestions."""

from collections.abc import Sequence
from datetime import timedelta

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.core.paginator import Paginator
from django.db.models import Case, Count, Q, When
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from reviews.actions import rules as actions
from reviews.actions.quorum import answerers
from reviews.actions.rules import rule_for_scope
from reviews.forms.rules import FIRST_FLOOR, ConditionRow, EditorButtons, RuleForm, as_typed
from reviews.reports.backtest import backtest
from reviews.reports.history import known_names, recent_arguments
from reviews.reports.suggestions import is_quantity, suggest
from reviews.reports.unbounded import left_unbounded
from reviews.screening.backtests import report_backtest
from reviews.screening.policy import screening_of
from runs.models import HitlRequest, Rule, Status
from runs.models.access import ADMINS, ANSWERERS
from runs.protocol import secrets
from runs.protocol.answers import Decision
from runs.protocol.conditions import ALL_ARGUMENTS, WORDS
from runs.protocol.errors import NotFound
from runs.protocol.strict_json import Json
from runs.views.confirmation import ask_first
from runs.views.form_base import cleaned
from runs.views.pages import PageRequest, page

PER_PAGE = 50
COUNTED = timedelta(days=30)


@page(ANSWERERS)
def rule_list(request: PageRequest) -> HttpResponse:
    for_sessions = request.GET.get("show") == "sessions"
    rules = request.caller.project.rules
    strength = Case(When(effect="deny", then=0), When(effect="ask", then=1), default=2)
    listed = rules.filter(session__isnull=not for_sessions).order_by(strength, "-pk")
    shown = Paginator(listed, PER_PAGE).get_page(request.GET.get("page"))
    counts = rules.aggregate(always=Count("pk", Q(session=None)), sessions=Count("session"))
    context = {"page": shown, "rules": _with_usage(shown), "counts": counts, "for_sessions": for_sessions}
    return render(request, "rules/list.html", context)


def _with_usage(rules: Sequence[Rule]) -> list[Json]:
    named = HitlRequest.objects.filter(rule_id__in=[rule.pk for rule in rules]).values("rule_id")
    recent = named.filter(created_at__gte=timezone.now() - COUNTED).annotate(count=Count("*"))
    checks = named.filter(is_spot_check=True, status=Status.ANSWERED).annotate(
        done=Count("*"), failed=Count("pk", ~Q(decision=Decision.APPROVE) | Q(edited=True))
    )
    uses = {row["rule_id"]: row["count"] for row in recent}
    checked = {row["rule_id"]: row for row in checks}
    return [{"rule": rule, "uses": uses.get(rule.pk, 0), "checks": checked.get(rule.pk)} for rule in rules]


@page(ANSWERERS)
def suggestions(request: PageRequest) -> HttpResponse:
    found = [(each, as_typed(each.rule).urlencode()) for each in suggest(request.caller.project)]
    return render(request, "rules/suggestions.html", {"suggestions": found})


@page(ADMINS, methods=("GET", "POST"))
def new_rule(request: PageRequest) -> HttpResponse:
    if request.method == "POST":
        return _handle_post(request, None)
    typed = request.GET.copy()
    if "request" in typed:
        typed = as_typed(_rule_like(_find_request(request)))
    for name, default in {"effect": "ask", "agent": "*", "approvals": "1"}.items():
        typed.setdefault(name, default)
    return _editor(request, typed, None)


@page(ANSWERERS, model=Rule, methods=("GET", "POST"))
def rule_page(request: PageRequest, rule: Rule) -> HttpResponse:
    if request.method == "POST":
        request.caller.require(ADMINS, "change a rule")
        return _handle_post(request, rule)
    if request.caller.is_admin:
        return _editor(request, as_typed(rule), rule)
    context = {"saved": _with_usage([rule])[0], "may_delete": actions.may_delete(rule, request.caller)}
    context["unbounded"] = left_unbounded(rule, recent_arguments(rule.project, rule.tool))
    return render(request, "rules/detail.html", context | _tried(rule))


@page(ANSWERERS, model=Rule, methods=("POST",))
def delete_rule(request: PageRequest, rule: Rule) -> HttpResponse:
    if request.caller.is_admin or actions.may_delete(rule, request.caller):  # Others are refused below.
        effects = [f"This no longer holds: {rule.sentence}", "Requests that are waiting now do not change."]
        back = rule.get_absolute_url()
        ask_first(request, "Delete this rule?", effects, button="Delete the rule", back=back)
    actions.delete_rule(rule, by=request.caller)
    messages.success(request, f"The rule “{rule}” is deleted.")
    return _back_to_list(rule)


@page(ADMINS, model=Rule, methods=("POST",))
def resume_rule(request: PageRequest, rule: Rule) -> HttpResponse:
    actions.resume_rule(rule, by=request.caller)
    messages.success(request, f"The rule “{rule}” allows calls again.")
    return _back_to_list(rule)


def _handle_post(request: PageRequest, existing: Rule | None) -> HttpResponse:
    """The editor posts to try a rule as it is typed, to add or remove a condition, and to save."""
    if request.htmx:
        return render(request, "rules/preview.html", _preview(request, request.POST, existing))
    if cleaned(EditorButtons(request.POST))["save"] is None:
        return _editor(request, request.POST, existing)
    form = RuleForm(request.POST, request.caller, existing)
    if not form.is_valid() or form.draft is None:
        return _editor(request, request.POST, existing, refused=form)
    if existing:
        rule = actions.change_rule(existing, form.draft, by=request.caller)
    else:
        rule = actions.create_rule(form.draft, by=request.caller)
    messages.success(request, f"The rule “{rule}” is saved. It applies to calls from now on.")
    return _back_to_list(rule)


def _editor(
    request: PageRequest, typed: QueryDict, existing: Rule | None, refused: RuleForm | None = None
) -> HttpResponse:
    form = refused or RuleForm(typed, request.caller, existing, is_sent=False)
    pressed = cleaned(EditorButtons(typed))
    is_added = pressed["add"] is not None
    form.rows = [row for number, row in enumerate(form.rows) if str(number) != pressed["remove"]]
    if is_added or not form.rows:
        form.rows.append(ConditionRow(floor=FIRST_FLOOR))
    typed = typed.copy()
    for name, column in {"path": "path", "op": "op", "value": "text", "floor": "floor"}.items():
        typed.setlist(name, [getattr(row, column) for row in form.rows])
    saved = existing and _with_usage([existing])[0]
    context = {"form": form, "ops": WORDS, "added": is_added, "saved": saved}
    tokens = (
        request.caller.project.tokens.filter(user=None, is_auditor=False)
        .order_by("name")
        .values_list("name", flat=True)
    )
    context["known_tokens"] = tokens.distinct()[:200]
    context |= known_names(request.caller.project) | _preview(request, typed, existing)
    return render(request, "rules/editor.html", context, status=422 if refused else 200)


def _preview(request: PageRequest, typed: QueryDict, existing: Rule | None) -> Json:
    form = RuleForm(typed, request.caller, existing)
    seen = recent_arguments(request.caller.project, typed.get("tool", "").strip()[:200])
    context: Json = {"known_paths": sorted({key for each in seen for key in each})[:50]}
    if not form.is_valid() or form.rule is None:
        return context | {"unfinished": form if typed.get("tool") else None}
    form.rule.pk = existing.pk if existing else None
    able = answerers(request.caller.project.pk, filter(None, [form.rule.approvers]))
    context["unbounded"] = left_unbounded(form.rule, seen)
    return context | _tried(form.rule) | {"able": able.count()}


def _tried(rule: Rule) -> Json:
    if not rule.screened:
        return {"rule": rule, "test": backtest(rule)}
    screening = screening_of(rule.project)
    return {"rule": rule, "report": screening and report_backtest(screening, rule)}


def _rule_like(hitl_request: HitlRequest) -> Rule:
    """A starting rule for the editor, with conditions on each plain argument that is not secret."""
    rule, arguments = rule_for_scope(hitl_request, "always"), hitl_request.arguments or {}
    rule.when = []
    for key, value in arguments.items():
        if key.isidentifier() and secrets.mask_at(value, hitl_request.schema, [key]) == value:
            bounds = {"gte": 0, "lte": value} if is_quantity(key, value) and value > 0 else {"eq": value}
            rule.when += [{"path": key, "op": op, "value": bound} for op, bound in bounds.items()]
    op, names = ("only_keys", [*arguments]) if arguments else ("eq", {})
    rule.when.append({"path": ALL_ARGUMENTS, "op": op, "value": names})
    return rule


def _find_request(request: PageRequest) -> HitlRequest:
    try:
        return request.caller.project.requests.get(pk=request.GET["request"])
    except (HitlRequest.DoesNotExist, ValidationError):
        raise NotFound("There is no such request in this project.") from None


def _back_to_list(rule: Rule) -> HttpResponse:
    return redirect(reverse("rule_list") + ("?show=sessions" if rule.session_id else ""))
