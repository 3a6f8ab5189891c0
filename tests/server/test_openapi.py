"""Generated requests find no server error, and no reply that the OpenAPI document does not describe."""

import re

import pytest
import schemathesis
from hypothesis import given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.server.support import Site, Threaded

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
def test_generated_requests(tmp_path, postgres_url, mode):
    # PostgreSQL, since it refuses more values than SQLite does.
    with Threaded(tmp_path, database=postgres_url) as hub:
        study, site = hub.published_study(hub.sites(3)), Site(hub).enrol()
        schema = schemathesis.openapi.from_dict(hub.web.get("/openapi.json").json())
        for operation in (found.ok() for found in schema.get_all_operations()):
            has_input = list(operation.iter_parameters()) or list(operation.body)
            if has_input or mode.is_positive:
                exercise(hub, operation, mode, study, site)


def exercise(hub, operation, mode, study, site):
    def sign(request):
        signed = site.request(request.method, request.path_url, request.body or b"")
        request.headers.update(
            {
                name: value
                for name, value in signed.headers.items()
                if name.startswith(("sig", "rifl", "content-d"))
            }
        )
        return request

    @settings(max_examples=8)
    @given(operation.as_strategy(generation_mode=mode))
    def check(case):
        if mode.is_positive and "/studies/{id}" in case.path and not case.path.endswith(".html"):
            case.path_parameters["id"] = study.id
        case.call_and_validate(
            base_url=hub.url,
            headers={"Authorization": f"Bearer {hub.profile.token}"},
            auth=sign if "Agents" in operation.tags else None,
            verify=str(hub.settings.dir / "ca.pem"),
            checks=CHECKS,
        )

    check()


def test_the_docs_describe_every_route_and_load_nothing(on_sqlite):
    page = on_sqlite.web.get("/docs").text
    assert all(path in page for path in on_sqlite.web.get("/openapi.json").json()["paths"])
    assert not re.search(r"<script|<link|src=|https?://", page)
    assert set(re.findall(r'href="#(.+?)"', page)) <= set(re.findall(r'id="(.+?)"', page))
