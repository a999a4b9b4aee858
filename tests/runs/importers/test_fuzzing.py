import copy
import io
import json
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runs.importers import records
from runs.importers.records import read_records
from runs.models import Invocation
from runs.protocol.chat import check_message, check_tools
from tests.support.import_samples import SAMPLES, bodies, outcomes, places, values

fuzz = settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck), max_examples=50)


@pytest.mark.parametrize("name", SAMPLES)
@fuzz
@given(data=st.data())
def test_a_damaged_record_is_refused_with_a_cause_or_stored_well_formed(admin, name, data):
    record = copy.deepcopy(SAMPLES[name])
    for _ in range(data.draw(st.integers(1, 2))):
        spots = list(places(record))
        holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        if data.draw(st.booleans()):
            holder[key] = data.draw(values)
        elif len(holder) > 1:
            del holder[key]
    Invocation.objects.all().delete()  # An example that is tried again must not be skipped.
    (outcome,) = outcomes(admin, json.dumps(record), data.draw(st.sampled_from([None, name])))
    assert outcome.problem.startswith("runs.jsonl:1: ") or outcome.status == "imported"
    if outcome.run_id:
        run = Invocation.objects.get(pk=outcome.run_id)
        check_tools(run.tools or [])
        for body in bodies(run):
            check_message(body, "message")
        ids = [call["id"] for body in bodies(run) for call in body.get("tool_calls", [])]
        assert len(ids) == len(set(ids))


@fuzz
@given(
    items=st.lists(values, min_size=1, max_size=5),
    indent=st.sampled_from([None, 0, 2]),
    in_array=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    window=st.integers(1, 40),
)
def test_records_survive_any_layout_and_window(items, indent, in_array, encoding, window):
    given = [{"item": item} for item in items]
    text = "\n".join(json.dumps(each, indent=indent) for each in ([given] if in_array else given))
    with patch.object(records, "CHUNK", window):
        assert [each.value for each in read_records(io.BytesIO(text.encode(encoding)))] == given


@fuzz
@given(st.binary() | st.text('[]{}",: \n\\1aru').map(str.encode))
def test_any_bytes_give_records_or_problems_and_never_silence(data):
    found = list(read_records(io.BytesIO(data)))
    assert found
    assert all(1 <= each.line <= len(data) + 1 for each in found)
