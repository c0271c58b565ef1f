"""No request causes a server error in any route or page. PYTEST_FUZZ_EXAMPLES=100 runs more examples."""

import os
import re
from functools import partial

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.serving import URL
from tests.teams.routes import build_openapi, generate_edge_case_attempts
from tests.teams.vault import seed_private_data

EXAMPLE_COUNT = int(os.environ.get("PYTEST_FUZZ_EXAMPLES", 2))
# Values that Postgres or Python cannot represent or convert. None of them is an existing path.
EDGE_CASE_STRINGS = [
    "a\0b\ud83d",
    "/" + "é%_\\'\"" * 900,
    " ",
    "-1",
    "²",
]
EDGE_CASE_TIMES = ["9999-12-31", "0001-01-01T00:00+14:00", "9" * 30 + "d"]
# The fields that are parsed as a time, or searched for one. To any other field, a time is ordinary text.
TIME_FIELD = re.compile(r"since|until|as_of|expires|before|after|day|month|(\w+_)?at|q|query|question")
TIME_REFUSAL = re.compile(r"is not a time\.|valid datetime|RFC3339")


def test_fuzzed_requests_get_schema_conformant_responses(team_server, stub_classifier):
    ids = [item for kind_ids in seed_private_data(team_server, stub_classifier)["ids"].values() for item in kind_ids]
    # An admin but not the local owner, so that random text is never used as a path on this machine.
    team_server.root.request_json("PATCH /api/accounts/ana", level="admin")
    failures = {}
    for result in schemathesis.openapi.from_dict(build_openapi(team_server.server.app)).get_all_operations():
        operation = result.ok()

        @seed(1)
        @settings(
            max_examples=EXAMPLE_COUNT,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(), st.sampled_from(ids) | st.none(), st.sampled_from(["vault", None]))
        def check_case(case, real_id, real_project):
            for part in (case.path_parameters, case.query, case.body):
                for name, real in (("id", real_id), ("project", real_project)):
                    if real and isinstance(part, dict) and name in part:
                        part[name] = real
            request = case.as_transport_kwargs(URL)
            request = {key: request.get(key) for key in ("method", "url", "params", "json", "data")}
            if isinstance(request["data"], bytes | str):
                request["content"] = request.pop("data")
            response = team_server.send("ana", lambda client: client.request(**request))
            if response.status_code >= 500:
                failures[case.operation.label] = request
            elif case.path.startswith("/api/") and "json" in response.headers.get("content-type", ""):
                case.validate_response(response, checks=[response_schema_conformance])

        check_case()
    assert failures == {}


@pytest.fixture
def generate_attempts(team_server, stub_classifier):
    known_values = seed_private_data(team_server, stub_classifier)
    # The local owner reaches the most code. It takes over the conversations so that their IDs resolve.
    team_server.sql.execute("UPDATE conversations SET owner_id = 'local'")
    return partial(generate_edge_case_attempts, team_server.server.app, known_values)


@pytest.mark.parametrize("text", EDGE_CASE_STRINGS, ids=lambda text: ascii(text[:12]))
def test_edge_case_string_in_any_field_causes_no_server_error(team_server, generate_attempts, text):
    results = [(field, item, team_server.send("root", item.send)) for field, item in generate_attempts(text)]

    assert len(results) > 100
    assert [str(item)[:300] for _, item, response in results if response.status_code >= 500] == []
    time_fields = {field for field, _, response in results if TIME_REFUSAL.search(response.text)}
    assert [field for field in time_fields if not TIME_FIELD.fullmatch(field)] == [], "Add these to TIME_FIELD."


def test_edge_case_time_in_any_time_field_causes_no_server_error(team_server, generate_attempts):
    attempts = [
        item for text in EDGE_CASE_TIMES for field, item in generate_attempts(text) if TIME_FIELD.fullmatch(field)
    ]

    assert len(attempts) > 100
    assert [str(item)[:300] for item in attempts if team_server.send("root", item.send).status_code >= 500] == []
