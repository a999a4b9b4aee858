"""`sayso rules` and `PUT /rules`."""

import json

import pytest
from django.core.management import CommandError, call_command
from hypothesis import given, settings
from hypothesis import strategies as st

from reviews.actions.rule_presets import preset_rules
from reviews.actions.rules import RuleDraft, change_rule
from runs.models import AuditEntry, Rule
from runs.protocol import strict_json, strict_yaml

FILE = """\
# Refunds, für alle
rules:
  - name: Small refunds
    effect: allow
    tool: refund
    when:
      - {path: amount, op: lt, value: 50}  # Euros.
  - name: Not to Norway
    effect: deny
    tool: refund
    when:
      - path: country
        op: eq
        value: "no"
"""
RULES = strict_yaml.load(FILE.encode()).value


@pytest.fixture
def apply(admin, tmp_path, capsys):
    def run(content, *options):
        (tmp_path / "rules.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        call_command("rules", "apply", str(tmp_path / "rules.yaml"), *options)
        return capsys.readouterr().out

    return run


@pytest.fixture
def export(admin, capsys):
    def run():
        capsys.readouterr()
        call_command("rules", "export")
        return capsys.readouterr().out

    return run


def stored():
    return list(Rule.objects.order_by("pk").values()), AuditEntry.objects.count()


def names():
    return set(Rule.objects.values_list("name", flat=True))


def refund(agent, amount, **fields):
    body = {
        "hitl_type": "permission",
        "tool_name": "refund",
        "arguments": {"amount": amount, "country": "se"},
    }
    return agent.api.post("/requests", body | fields).json()


def test_a_file_creates_updates_and_deletes_only_its_own_rules(apply, admin, agent, outsider):
    admin.api.post("/rules", {"name": "By hand", "tool": "wipe", "effect": "deny"})
    assert outsider.api.put("/rules", RULES).status_code == 200
    theirs = outsider.api.get("/rules").json()
    assert "2 created, 0 updated, 0 deleted, 0 unchanged." in apply(FILE)
    assert refund(agent, 20)["answer"]["by"] == "rule “Small refunds”"
    before = stored()
    assert apply(FILE) == "0 created, 0 updated, 0 deleted, 2 unchanged.\n"
    assert stored() == before

    # An edit in the browser leaves the rule the file's own.
    rule = admin.caller.project.rules.get(name="Not to Norway")
    change_rule(rule, RuleDraft(name=rule.name, tool="refund", effect="ask"), by=admin.caller)
    small = admin.caller.project.rules.get(name="Small refunds")
    printed = apply(FILE.partition("  - name: Not to")[0].replace("50", "10"))
    assert '"value":50}] -> [{"path":"amount","op":"lt","value":10}]' in printed
    assert 'delete "Not to Norway"' in printed
    assert admin.caller.project.rules.get(name="Small refunds").pk == small.pk
    assert refund(agent, 20)["status"] == "pending"
    apply("rules: []")
    assert [rule["name"] for rule in admin.api.get("/rules").json()["items"]] == ["By hand"]
    assert outsider.api.get("/rules").json() == theirs


def test_an_export_applies_unchanged_and_keeps_its_secrets(apply, export, admin, agent, reviewer):
    schema = {"properties": {"country": {"writeOnly": True}}}
    request = refund(agent, 1, schema=schema)
    reviewer.api.post(f"/requests/{request['hitl_id']}/answer", {"decision": "approve", "scope": "session"})
    secret = {
        "tool": "refund",
        "effect": "deny",
        "when": [{"path": "country", "op": "eq", "value": "atlantis"}],
    }
    ask = {"name": "Same", "tool": "*", "effect": "ask", "approvals": 2, "expires_in": 60, "token": "ci-*"}
    for rule in (secret, ask, ask | {"tool": "no"}, {"tool": "ls", "effect": "allow", "spot_check": 0.00001}):
        assert admin.api.post("/rules", rule).status_code == 201
    text = export()
    assert "atlantis" not in text
    assert "0 created, 0 updated, 0 deleted, 4 unchanged." in apply(text)
    assert export() == text
    apply(text.replace("effect: deny", "effect: deny\n  reason: Never"))
    assert Rule.objects.get(reason="Never").when == secret["when"]
    with pytest.raises(CommandError, match="masked secret"):
        apply(text.replace("tool: refund", "tool: pay"))
    apply("rules: []")
    assert Rule.objects.get().session_id


def test_a_dry_run_backtests_the_rules_together_and_saves_nothing(apply, admin, agent, reviewer):
    asked = [refund(agent, amount) for amount in (10, 20, 30, 900)]
    for request, decision in zip(asked, ("approve", "deny", "approve", "approve"), strict=True):
        reviewer.api.post(f"/requests/{request['hitl_id']}/answer", {"decision": decision})
    thirty = {
        "name": "30",
        "tool": "refund",
        "effect": "ask",
        "when": [{"path": "amount", "op": "eq", "value": 30}],
    }
    body, before = {"rules": [RULES["rules"][0], thirty]}, stored()
    report = admin.api.put("/rules?dry_run=true", body).json()
    assert report["changes"][0]["backtest"] == {
        "examined": 4,
        "decided": 2,
        "outcomes": {"denied": 1, "approved": 1},
        "overruled": 1,
        "unjudged": 0,
        "missed": 0,
        "conflicts": 1,
        "conflicting_requests": [asked[1]["hitl_id"]],
    }
    printed = apply(json.dumps(body), "--dry-run")
    assert "it allows 2 of 4 past requests (1 denied, 1 approved)" in printed
    assert f"People decided otherwise: 1 ({asked[1]['hitl_id']})" in printed
    assert [member.api.put("/rules?dry_run=true", body).status_code for member in (reviewer, agent)] == [
        403,
        403,
    ]
    for query in ("dry-run=true", "dry_run=maybe", "dry_run"):
        assert admin.api.put(f"/rules?{query}", body).status_code == 422
    assert stored() == before
    assert admin.api.put("/rules", body).json() == report | {"dry_run": False}
    assert names() == {"Small refunds", "30"}
    refused = admin.api.put("/rules", {"rules": [thirty | {"name": "New"}, thirty | {"approvers": "nobody"}]})
    assert refused.status_code == 422
    assert refused.json()["error"]["message"].startswith("rules[1].approvers: there is no group")
    assert names() == {"Small refunds", "30"}


def test_a_preset_replaces_the_last_preset_and_leaves_a_files_rules(apply):
    apply(FILE)
    own = names()
    for preset in ("coding-edits", "coding"):
        call_command("rules", "apply", "--preset", preset)
        assert names() == own | {rule["name"] for rule in preset_rules(preset)}
    before = stored()
    call_command("rules", "apply", "--preset", "coding")
    call_command("rules", "apply", "--preset", "coding-edits", "--dry-run")
    apply(FILE)
    assert stored() == before


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        *[
            ('"no"', word, 14, "several ways")
            for word in (
                "no",
                "On",
                "1_000",
                "010",
                "089",
                "0x1F",
                "1:30",
                "1e3",
                ".inf",
                "2026-01-02",
                "+4912",
            )
        ],
        ('"no"', "", 14, "has no value"),
        ('"no"', "#general", 14, "has no value"),
        ('"no"', "deploy #prod", 14, "cut short"),
        ('"no"', "!important x", 14, "has a tag"),
        ('"no"', "*.env", 14, "starts with \\*"),
        ('"no"', "\n          - git log\n            - git show", 15, "runs on"),
        ('"no"', "&a [*a]", 14, "too many values"),
        ('"no"', "[" * 500, 14, "nests deeper"),
        ('"no"', "a\x00", 14, "control character"),
        ("value: 50", "value: 1,500", 7, "stray comma"),
        ("value: 50", 'value: "50"', 7, "must be a number"),
        ("  - name: Not to", "    name: Not to", 8, "repeats 'name' from line 3"),
        ("effect: deny", "effect: deny\n    effect: allow", 10, "repeats 'effect'"),
        ("effect: deny", "efect: deny", 9, "not a known field"),
        ("effect: deny", "effect: deny\n    approvals: 2", 10, "only with the effect"),
        ("effect: deny", "<<: {effect: deny}", 9, "merges"),
        ("    effect: deny", "\teffect: deny", 9, "tabs"),
        ("name: Not to", "name:\xa0Not to", 9, "line 8 has a no-break space"),
        ("      - {path: amount, op: lt, value: 50}", "", 6, "has no value"),
        ("Not to Norway", "Small refunds", 8, "also named"),
        ("name: Not to Norway", "agent: shop", 8, "is required"),
        ("op: eq", "op: equals", 13, r"rules\[1\].when\[0\].op"),
        ('"no"\n', '"no"\n---\nrules: []', 15, "single document"),
        (FILE, "", 1, "rules: \\[\\]"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_changes_nothing_and_names_its_line(old, new, line, cause, apply):
    apply("rules: [{name: Kept, tool: wipe, effect: deny}]")
    before = stored()
    with pytest.raises(CommandError, match=f"rules.yaml: line {line}: .*{cause}"):
        apply(FILE.replace(old, new))
    assert stored() == before


def test_files_read_alike_however_they_were_saved(apply):
    apply(FILE)
    for saved in (
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("\n", "  \r").rstrip(),
        f"---\n{FILE}...\n",
        FILE.replace("tool: refund", "tool: &tool refund", 1).replace("tool: refund", "tool: *tool"),
        json.dumps(RULES, indent=2),
    ):
        assert apply(saved).startswith("0 created, 0 updated, 0 deleted, 2 unchanged")
    with pytest.raises(CommandError, match="line 1: is not UTF-8"):
        apply(FILE.encode("cp1252"))
    assert strict_yaml.load(json.dumps(["🙂"]).encode()).value == ["🙂"]


TEXTS = st.text() | st.text("01_.:eox-+ #") | st.sampled_from(["no", "Null", "tRue", "<<", "=", "~", "*"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(VALUES)
def test_what_is_written_reads_back_the_same(value):
    assert strict_json.same(strict_yaml.load(strict_yaml.dump(value).encode()).value, value)
