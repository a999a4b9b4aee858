"""A model's verdict allows a call only through a screened rule, and never against a stricter demand."""

from django.db import transaction
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reviews.models.screening import ScreeningJob
from reviews.screening.opinions import Opinion
from reviews.screening.verdicts import apply_opinion
from runs.models import Rule
from runs.models.requests import ModelVerdict
from runs.protocol.rules import ALLOW, Call, Terms, decide
from tests.support.runs import fresh
from tests.support.screening import ask_refund, turn_on
from tests.support.teams import add_rule

# Each rule's fields, and its conditions on a refund of 40.
RULES = {
    "screened": ({"effect": "allow", "screened": True, "spot_check": 0}, []),
    "screened, for others": ({"effect": "allow", "screened": True}, [("amount", "gt", 50)]),
    "ask, for others": ({"effect": "ask"}, [("amount", "gt", 50)]),
    "ask": ({"effect": "ask"}, []),
    "quorum": ({"effect": "ask", "approvals": 2}, []),
    "deny": ({"effect": "deny"}, []),
    "deny, in doubt": ({"effect": "deny"}, [("currency", "eq", "EUR")]),
}
STRICTER = {"ask", "quorum", "deny", "deny, in doubt"}
rule_names = st.sets(st.sampled_from(sorted(RULES)), max_size=2)


def test_it_allows_exactly_what_nothing_stricter_covers(admin, agent):
    turn_on(admin)

    def set_rules(names):
        Rule.objects.all().delete()
        for fields, when in map(RULES.get, sorted(names)):
            add_rule(admin, fields["effect"], *when, **{k: v for k, v in fields.items() if k != "effect"})

    @settings(max_examples=60)
    @given(
        when_asked=rule_names,
        when_judged=rule_names.map(lambda names: names | {"screened"}) | rule_names,
        risk=st.sampled_from([None, "low", "medium", "high", "critical"]),
        verdict=st.just(ModelVerdict.SAFE) | st.sampled_from(ModelVerdict),
    )
    @example(set(), {"screened"}, "medium", ModelVerdict.SAFE)
    @example(set(), {"screened"}, "high", ModelVerdict.SAFE)
    @example(set(), {"screened"}, None, ModelVerdict.UNSURE)
    @example({"quorum"}, {"screened"}, None, ModelVerdict.SAFE)
    @example(set(), {"screened", "deny, in doubt"}, None, ModelVerdict.SAFE)
    def check(when_asked, when_judged, risk, verdict):
        with transaction.atomic():
            set_rules(when_asked)
            asked = ask_refund(agent, data={"risk_level": risk})
            assert not asked.is_approved
            set_rules(when_judged)
            for job in ScreeningJob.objects.all():
                apply_opinion(job, job.screening, Opinion(verdict, "Sample."))
            is_stricter = bool((when_asked | when_judged) & STRICTER) or risk in ("high", "critical")
            assert fresh(asked).is_approved == (
                verdict == "safe" and "screened" in when_judged and not is_stricter
            )
            transaction.set_rollback(True)

    check()


programs = st.sampled_from(["make", "pytest", "git log", "rm"])
command_rules = st.builds(
    lambda effect, prefix, screened, is_suspended: Terms(
        effect,
        when=[{"path": "command", "op": "command_prefix", "value": prefix}] if prefix else [],
        screened=screened and effect == ALLOW,
        is_suspended=is_suspended and screened and effect == ALLOW,
    ),
    st.sampled_from(["allow", "allow", "ask", "deny"]),
    st.none() | programs,
    st.booleans(),
    st.booleans(),
)


@given(st.lists(command_rules, max_size=4), st.lists(programs, min_size=1, max_size=3).map(" && ".join))
def test_a_screened_rule_only_fills_a_gap_and_only_after_the_verdict(rules, command):
    def decided(rules, is_safe):
        return decide(rules, Call("Bash", {"command": command}, "coder", is_safe=is_safe))

    plain = decided([each for each in rules if not each.screened], False)
    assert decided(rules, False) == plain
    after = decided(rules, True)
    assert after == decided([each for each in rules if not each.is_suspended], True)
    if after.effect != plain.effect:
        assert (plain.effect, after.effect, after.rule.screened) == ("", ALLOW, True)
