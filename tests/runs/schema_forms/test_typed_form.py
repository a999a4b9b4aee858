import json

import pytest
from django.http import QueryDict
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from runs.schema_forms import ABSENT, TypedForm
from tests.support.forms import fields_of, labelled


class Address(BaseModel):
    street: str
    floor: int | None = None


class Line(BaseModel):
    sku: str
    count: int


class Order(BaseModel):
    amount: float
    gift: bool = False
    note: str | None = None
    address: Address | None = None
    lines: list[Line] = []
    tags: dict[str, int] = {}


ORDER = Order.model_json_schema()

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**40), 10**40)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.characters(exclude_categories=()) | st.sampled_from("\r\n\0 ")),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=8,
)


def submit(schema, value=ABSENT, change=None, **by_label):
    """Post the form as a browser would, with some fields changed by label or by name."""
    html = TypedForm(schema, value).html
    data = QueryDict(mutable=True)
    for name, posted in (fields_of(html) | labelled(html, **by_label) | (change or {})).items():
        data.setlist(name, posted if isinstance(posted, list) else [posted])
    return TypedForm(schema, value, data=data)


@settings(deadline=None, max_examples=60)
@given(st.dictionaries(st.text(max_size=5), values, max_size=4))
def test_what_was_not_touched_comes_back_exactly(value):
    form = submit(None, value)
    assert form.is_valid()
    assert json.dumps(form.value) == json.dumps(value)


def test_an_edit_changes_only_its_own_field():
    value = {"id": 2**70, "body": "a\r\nb", "nul": "a\0b", "none": None, "lead": "\nx", "amount": 480.0}
    assert json.dumps(submit(None, value, amount="129.50").value) == json.dumps(value | {"amount": 129.5})


def test_absent_stays_absent_and_null_stays_null():
    assert submit(ORDER, {"note": None, "amount": 1}, amount="2").value == {"note": None, "amount": 2}


def test_a_value_can_become_null_or_be_left_out():
    value = {"amount": 1, "gift": True, "note": "x"}
    form = submit(ORDER, value, {"field.1-state": "absent", "field.2-state": "null"})
    assert form.value == {"amount": 1, "note": None}


def test_a_blank_form_can_give_a_required_null():
    schema = {"properties": {"floor": {"type": ["integer", "null"]}}, "required": ["floor"]}
    assert submit(schema, ABSENT, {"field.0-state": "null"}).value == {"floor": None}


def test_edited_text_keeps_its_line_endings():
    assert submit(None, {"a": "1\r\n2", "b": "1\n2"}, a="1\n3", b="1\r\n3").value == {
        "a": "1\r\n3",
        "b": "1\n3",
    }


def test_a_null_object_behind_a_reference_can_be_filled_in():
    form = submit(ORDER, {"amount": 1, "address": None}, {"field.3-state": "value"}, street="Main", floor="3")
    assert form.value["address"] == {"street": "Main", "floor": 3}


def test_items_are_added_and_removed():
    value = {"amount": 1, "lines": [{"sku": "a\0", "count": 1}, {"sku": "b\0", "count": 2}]}
    form = submit(ORDER, value, {"field.4-item": ["1", "n1"], "field.4.n1.0": "c", "field.4.n1.1": "3"})
    assert form.value["lines"] == [{"sku": "b\0", "count": 2}, {"sku": "c", "count": 3}]
    assert submit(ORDER, value, {"field.4-item": []}).value["lines"] == []


def test_a_mapping_takes_new_keys_but_none_twice():
    value = {"amount": 1, "tags": {"a": 1}}
    entry = {"field.5-item": "n1", "field.5.n1": "2"}
    assert submit(ORDER, value, entry | {"field.5.n1-key": "b"}).value["tags"] == {"a": 1, "b": 2}
    assert submit(ORDER, value, entry | {"field.5.n1-key": "a"}).errors == {"tags.a": "is used twice"}


@pytest.mark.parametrize("typed", ["", "ten", "1,000", "NaN", "1e999", "1_0", "٣", "9" * 5000])
def test_what_is_not_a_number_is_refused_at_its_field_and_kept(typed):
    form = submit(ORDER, {"amount": 1}, amount=typed)
    assert list(form.errors) == ["amount"]
    assert fields_of(form.html)["field.0"] == [typed]
    assert 'aria-invalid="true"' in form.html


def test_a_schema_error_lands_on_the_item_that_it_is_about():
    value = {"amount": 1, "lines": [{"sku": "a", "count": 1}]}
    form = submit(ORDER, value, {"field.4-item": ["n1"], "field.4.n1.0": "c"})
    assert form.errors == {"lines[0].count": "is required"}
    assert 'id="field.4.n1.1-error"' in form.html
    assert submit(ORDER, value, count="1.5").errors == {"lines[0].count": "must be a whole number"}


def test_choices_keep_their_types():
    schema = {"properties": {"size": {"anyOf": [{"const": 1}, {"enum": ["1", True]}]}}}
    assert [submit(schema, {"size": 1}, size=str(index)).value["size"] for index in (1, 2)] == ["1", True]
    assert submit(schema, {"size": 1}, size="7").errors == {"size": "choose one of the options"}


def test_a_tagged_union_shows_the_member_that_the_value_is():
    member = lambda tag, key: {"properties": {"kind": {"const": tag}, key: {"type": "integer"}}}  # noqa: E731
    schema = {"oneOf": [member("cat", "lives"), member("dog", "tricks")]}
    assert submit(schema, {"kind": "dog"}, tricks="2").value == {"kind": "dog", "tricks": 2}


def test_a_blank_form_has_its_defaults_and_names_what_is_missing():
    assert submit(ORDER).errors == {"amount": "is required"}
    assert submit(ORDER, Amount="3").value == {"gift": False, "lines": [], "tags": {}, "amount": 3}
    assert submit({"type": "integer"}).errors == {"": "is required"}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"anyOf": [{"$ref": "#"}] * 30},
        {"properties": {str(key): {"$ref": "#"} for key in range(12)}},
        {
            "properties": {
                "a": {"$ref": "#/nowhere"},
                "b": True,
                "c": {"type": "array", "items": {"$ref": "#"}},
            }
        },
        {"type": 3, "properties": [], "required": "a", "enum": 1},
    ],
)
def test_odd_schemas_give_a_form_of_bounded_size(schema):
    assert 0 < len(fields_of(TypedForm(schema, {"a": 1}).html)) < 10_000


def test_a_huge_value_is_edited_as_json():
    form = submit(None, {"rows": list(range(20_000))}, rows="[1, NaN]")
    assert form.errors == {"rows": "NaN and infinity are not JSON"}


def test_markup_stays_text():
    attack = '"></textarea><script>x</script>'
    schema = {"properties": {attack: {"description": attack}, "b": {"enum": [attack]}}}
    assert "<script" not in TypedForm(schema, {attack: attack, "c": f"{attack}\n", "d": [attack]}).html


@pytest.mark.parametrize(
    ("items", "typed", "added"),
    [
        (["a"], {"": "007"}, "007"),
        ([1, 2.5], {"": "3"}, 3),
        ([{"sku": "a", "count": 1}], {".0": "b", ".1": "2"}, {"sku": "b", "count": 2}),
        (["a", 1], {"": "[2]"}, [2]),
    ],
)
def test_a_new_item_of_an_untyped_list_has_the_type_of_the_others(items, typed, added):
    change = {f"field.0.n1{suffix}": text for suffix, text in typed.items()}
    form = submit(None, {"to": items}, change | {"field.0-item": [*map(str, range(len(items))), "n1"]})
    assert form.is_valid()
    assert form.value == {"to": [*items, added]}


def test_code_is_edited_in_a_fixed_width_font():
    value = {"command": "ls", "query": "select 1", "path": "a.py", "content": "x = 1\n"}
    fields = TypedForm(None, value).root.members
    assert [field.label for field in fields if field.is_code] == ["command", "query", "content"]
    prose = TypedForm(None, {"code": "SALE", "body": "Hello,\nBye", "query": "lamps"})
    assert not any(field.is_code for field in prose.root.members)
