from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runs.protocol.rules import Call, Demands, Terms, decide, matches

untimed = settings(
    deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow], max_examples=200
)

STRENGTH = ["", "allow", "ask", "deny"]
numbers = st.integers(-3, 3) | st.floats(-3, 3)
texts = st.sampled_from(["git", "git log", "git; rm", "/data/a", "/data/..", "1", ""]) | st.text(max_size=6)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts, lambda inner: st.lists(inner, max_size=2), max_leaves=3
)
keys = st.sampled_from("ab")
conditions = st.one_of(
    st.fixed_dictionaries({"path": keys, "op": st.sampled_from(ops), "value": value})
    for ops, value in [
        (["eq"], values),
        (["in"], st.lists(values, min_size=1, max_size=2)),
        (["lt", "lte", "gt", "gte"], numbers),
        (["glob", "command_prefix", "path_under"], st.sampled_from(["git", "git*", "/data"])),
    ]
)


@st.composite
def one_rule(draw, effects=("allow", "ask", "deny")):
    rule = Terms(
        draw(st.sampled_from(effects)),
        tool=draw(st.sampled_from(["*", "re*", "refund", "shell"])),
        agent=draw(st.sampled_from(["*", "boss", "helper"])),
        when=draw(st.lists(conditions, max_size=2)),
    )
    if rule.effect != "ask":
        return rule
    groups = draw(st.sampled_from([(), ("leads",), ("finance",)]))
    demands = Demands(draw(st.integers(1, 3)), groups, draw(st.booleans()))
    return replace(rule, demands=demands, expires_in=draw(st.none() | st.integers(1, 9)))


rule_lists = st.lists(one_rule(), max_size=4)
calls = st.builds(Call, st.just("refund"), st.dictionaries(keys, values), st.sampled_from(["boss", "helper"]))


@untimed
@given(rule_lists, calls, st.randoms())
def test_the_order_of_rules_changes_no_decision(rules, call, random):
    first, second = decide(rules, call), decide(random.sample(rules, len(rules)), call)
    assert (first.effect, first.demands, first.expires_in) == (
        second.effect,
        second.demands,
        second.expires_in,
    )


@untimed
@given(rule_lists, one_rule(), calls)
def test_a_further_rule_never_weakens_a_decision(rules, extra, call):
    before, after = decide(rules, call), decide([*rules, extra], call)
    assert STRENGTH.index(after.effect) >= STRENGTH.index(before.effect)
    if after.effect == "ask":
        assert after.demands | before.demands == after.demands


@untimed
@given(rule_lists, calls)
def test_a_call_is_allowed_only_when_every_restriction_surely_misses(rules, call):
    restricted = any(matches(rule, call) is not False for rule in rules if rule.effect != "allow")
    permitted = any(matches(rule, call) is True for rule in rules if rule.effect == "allow")
    assert (decide(rules, call).effect == "allow") == (permitted and not restricted)


@untimed
@given(rule_lists, calls)
def test_every_demand_of_every_matching_ask_rule_holds(rules, call):
    verdict = decide(rules, call)
    for rule in rules:
        if verdict.effect == rule.effect == "ask" and matches(rule, call) is not False:
            assert verdict.demands.approvals >= rule.demands.approvals
            assert set(verdict.demands.groups) >= set(rule.demands.groups)
            assert verdict.demands.bar_starter >= rule.demands.bar_starter
            assert rule.expires_in is None or verdict.expires_in <= rule.expires_in


@untimed
@given(one_rule(), conditions)
def test_a_missing_argument_fails_an_allow_and_turns_the_others_into_a_question(rule, condition):
    verdict = decide([replace(rule, tool="*", agent="*", when=[condition])], Call("refund", {}, "boss"))
    expected = ("", ()) if rule.effect == "allow" else ("ask", (condition["path"],))
    assert (verdict.effect, verdict.unjudged) == expected


@untimed
@given(st.lists(one_rule(("ask", "deny")), max_size=4), calls)
def test_delegating_never_sheds_a_restriction(rules, call):
    delegated = replace(call, agent="anyone", delegated_by=("middle", call.agent))
    direct, indirect = decide(rules, call), decide(rules, delegated)
    assert (indirect.effect, indirect.demands) == (direct.effect, direct.demands)


def test_a_permission_is_not_handed_down():
    assert decide([Terms("allow", agent="boss")], Call("refund", {}, "helper", ("boss",))).effect == ""


def test_a_condition_that_fails_outweighs_one_that_cannot_be_judged():
    when = [{"path": "region", "op": "eq", "value": "eu"}, {"path": "amount", "op": "gt", "value": 9}]
    assert decide([Terms("deny", when=when)], Call("refund", {"region": "us"}, "boss")).effect == ""
