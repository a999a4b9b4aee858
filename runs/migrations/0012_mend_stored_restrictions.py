"""Restrictions that never matched what they listed begin to.

The editor invited lists with commas, and took quotes and spaces for part of a value. Such a deny or ask
rule read rightly and did not hold. Allow rules are left alone, since mending one would widen it.
"""

import re
from itertools import product

from django.db import migrations

ON_TEXT = ("glob", "command_prefix", "path_under")
IN_QUOTES = re.compile(r""""([^"]*)"|'([^']*)'|`([^`]*)`|[“”]([^“”]*)[“”]|[‘’]([^‘’]*)[‘’]""")
BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
LARGEST_LIST = 200


def bare(text):
    text = "".join(" " if each.isspace() else each for each in text if each.isprintable() or each.isspace())
    text = text.strip()
    return text[1:-1].strip() if IN_QUOTES.fullmatch(text) else text


def readings(text, separators=","):
    """What the text may have been meant to list."""
    text = bare(text)
    if text.startswith("[") and text.endswith("]") and IN_QUOTES.match(text[1:].lstrip()):
        text = text[1:-1]  # A list in JSON.
    if braces := BRACES.search(text):
        before, after = text[: braces.start()], text[braces.end() :]
        text = ",".join(before + each.strip() + after for each in braces[1].split(","))
    items = (bare(item) for item in re.split(f"[{separators}]", text))
    return list(dict.fromkeys(item for item in items if item))[: LARGEST_LIST - 1]


def can_hold(op, item):
    """Splitting one value that has a comma leaves pieces that are no value of their own."""
    if op == "command_prefix":
        return not item.startswith("-") and not any(item.count(quote) % 2 for quote in "'\"")
    if op == "glob":
        return bool(item.strip("*?"))  # Or `Dear Sir, *` would come to deny everything.
    return not re.search(r"^~|[$\\]|(?:^|/)\.\.(?:/|$)", item)


def mend_text(condition):
    op, value = condition["op"], condition["value"]
    if op not in ON_TEXT or not isinstance(value, str):
        return condition
    items = [item for item in readings(value) if can_hold(op, item)]
    if op == "path_under" and bare(value).startswith("/"):
        items = [item for item in items if item.startswith("/")]  # As in `/srv/Smith, John`.
    if "," in value and not BRACES.search(value):
        items.append(bare(value))  # The comma may have been meant, so the whole still matches.
    if not items or (items == [value] and "," not in value):
        return condition
    return condition | {"value": items if len(items) > 1 or "," in items[0] else items[0]}


def widen_exact(condition):
    """Numbers stay text: against a number the condition then still cannot be judged, and asks."""
    op, value = condition["op"], condition["value"]
    if op not in ("eq", "in"):
        return condition
    stored = value if op == "in" else [value]
    texts = [each for each in stored if isinstance(each, str) and "\n" not in each]
    added = [item for text in texts for item in readings(text) if item not in stored]
    return condition | {"op": "in", "value": [*stored, *dict.fromkeys(added)]} if added else condition


def names_in(pattern):
    return [pattern] if re.search(r"\[[^\]]*[,|]", pattern) else readings(pattern, ",|") or [pattern]


def mend_rules(apps, schema_editor):
    database = schema_editor.connection.alias
    rules = apps.get_model("runs", "Rule").objects.using(database)
    entries = apps.get_model("runs", "AuditEntry").objects.using(database)

    def record(action, rule, reason):
        # Without the values, which may be secret.
        detail = {"rule_id": rule.pk, "effect": rule.effect, "reason": reason}
        subject = rule.name or f"Rule {rule.pk}"
        entries.create(
            project_id=rule.project_id,
            actor="upgrade",
            role="admin",
            action=action,
            subject=subject,
            detail=detail,
        )

    for rule in list(rules.exclude(effect="allow").order_by("pk")):
        when = [mend_text(condition) for condition in rule.when]
        if when != rule.when:
            rule.when = when
            rule.save(update_fields=["when"])
            record("rule.changed", rule, "Its commas, quotes or spaces were taken literally.")
        # An exact value or a name may have been meant as it stands. So the rule stays, and a new one asks.
        widened, source = [widen_exact(condition) for condition in when], rule.pk
        stored, label = (rule.tool, rule.agent, when), rule.name or f"Rule {rule.pk}"
        for tool, agent in product(names_in(rule.tool), names_in(rule.agent)):
            if (tool, agent, widened) != stored:
                rule.pk, rule.tool, rule.agent, rule.when = None, tool, agent, widened
                rule.effect, rule.reason, rule.created_by_name = "ask", "", "upgrade"
                rule.name = f"{label[:180]} (as a list)"
                rule.save(using=database, force_insert=True)
                record("rule.created", rule, f"Rule {source} may have been meant as a list.")


class Migration(migrations.Migration):
    dependencies = [("runs", "0011_rule_token")]

    operations = [migrations.RunPython(mend_rules, migrations.RunPython.noop)]
