"""Times every page and GET route of the running service, over HTTP: `python -m evals.page_speed`.

It uses the workspace that the environment names, which should have been ingested and processed, and it needs that
workspace's service to be running and idle. Where a route takes an id, it gets the longest conversation's.
"""

import argparse
import shutil
import sys
import time
from collections.abc import Iterator
from statistics import median
from urllib.parse import quote_plus

import httpx
from fastapi.routing import iter_route_contexts

from evals.search_speed import sample_queries
from throughline.auth.local_token import create_one_time_link, get_local_token
from throughline.daemon.instance import ServiceInstance
from throughline.db.caller import Caller
from throughline.db.workspace import Workspace
from throughline.insights.entities import list_entities
from throughline.web.app import create_app

_TARGET_MILLISECONDS = 150
_NOT_TIMED = {
    "/enter": "its link works once",
    "/api/ask": "it may call a language model",
    "/api/doctor": "it checks the whole archive",
    "/api/export": "it reads the whole archive",
}
_ROUTE_VALUE_QUERIES = {
    "conversations": "SELECT id FROM conversations ORDER BY message_count DESC LIMIT 1",
    "messages": "SELECT id FROM messages WHERE conversation_id = %(conversations)s ORDER BY position DESC LIMIT 1",
    "memories": "SELECT id FROM memory_chunks ORDER BY superseded_by IS NULL, conversation_id IS NULL LIMIT 1",
    "conflicts": "SELECT id FROM conflicts LIMIT 1",
    "tasks": "SELECT id FROM tasks LIMIT 1",
    "project": "SELECT project_id FROM conversations WHERE project_id IS NOT NULL"
    " GROUP BY 1 ORDER BY sum(message_count) DESC LIMIT 1",
    "file": "SELECT files[1] FROM messages WHERE conversation_id = %(conversations)s AND action = 'edit' LIMIT 1",
    "day": "SELECT to_char(percentile_disc(0.5) WITHIN GROUP (ORDER BY ended_at), 'YYYY-MM-DD') FROM conversations",
}
# Each of these is timed in place of the bare route.
_QUERIES = {
    "/": ["", "project={project}", "as_of={day}"],
    "/conflicts": ["", "state=noted"],
    "/memories": ["", "status=proposed", "status=any&page=5", "as_of={day}"],
    "/conversations/{id}": ["", "message={messages}", "show=thinking&show=injected"],
    "/search": ["q={words}", "q={words}&project={project}"],
    "/ask": ["q={words}"],
    "/forget": ["kind=memory&id={memories}"],
    "/fixes": ["", "error=AssertionError"],
    "/api/search": ["q={words}"],
    "/api/recall": ["q={words}"],
    "/api/how": ["q=git"],
    "/entity": ["name={entity}"],
    "/api/entity": ["name={entity}"],
    "/api/rules/check": ["project={project}"],
    "/api/blame": ["path={file}"],
}


def load_route_values(workspace: Workspace) -> dict[str, str]:
    """Return sample values for route and query parameters."""
    route_values: dict[str, str] = {}
    with workspace.transaction(Caller("eval")) as db:
        for name, query in _ROUTE_VALUE_QUERIES.items():
            route_values[name] = db.fetch_value(query, route_values) or "none"
        route_values["entity"] = next((entity.name for entity in list_entities(db)), "none")
    return route_values


def generate_urls(workspace: Workspace, route_values: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield (route, URL) for each GET route. The `{words}` placeholder is left for the caller."""
    routes = iter_route_contexts(create_app(workspace).routes)
    values = {name: quote_plus(value) for name, value in route_values.items()} | {"words": "{words}"}
    for path in sorted({route.path for route in routes if "GET" in (route.methods or ())} - set(_NOT_TIMED)):
        subject = route_values.get(path.removeprefix("/api").split("/")[1], "none")
        filled = path.replace("{id}", subject).replace("{position}", "0").replace("{tool}", "codex")
        for query in _QUERIES.get(path, [""]):
            yield f"{path}?{query}".rstrip("?"), f"{filled}?{query.format(**values)}".rstrip("?")


def measure_page_load_ms(link: str, address: str) -> float:
    """Return the time from navigation to Chromium's load event."""
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page()
        page.goto(link)
        page.goto(address)
        return float(page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="Requests for each route, after one to warm up.")
    parser.add_argument("--browser", action="store_true", help="Also open the longest conversation in Chromium.")
    options = parser.parse_args()
    workspace = Workspace.from_environment()
    if not (url := ServiceInstance(workspace.home).get_status().url):
        sys.exit("No service is running. `throughline up` starts one.")
    route_values = load_route_values(workspace)
    searches = sample_queries(workspace, ["prompt", "reply"], options.repeats + 1, seed=0) or ["test"]
    medians, failures = {}, {}
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {get_local_token(workspace.home)}"}) as client:
        for name, address in generate_urls(workspace, route_values):
            times = []
            for turn in range(options.repeats + 1):
                started = time.perf_counter()
                response = client.get(address.format(words=quote_plus(searches[turn % len(searches)])), timeout=120)
                times.append(1000 * (time.perf_counter() - started))
            if response.is_error:
                failures[name] = f"it answered {response.status_code}"
                continue
            medians[name] = median(times[1:])
            print(f"{name:52} first {times[0]:7.1f}   median {medians[name]:6.1f}   worst {max(times[1:]):7.1f} ms")
    for name, reason in (_NOT_TIMED | failures).items():
        print(f"{name:52} not timed: {reason}")
    slow = [name for name in medians if medians[name] > _TARGET_MILLISECONDS]
    print(f"\nOf {len(medians)} timed, {len(slow)} have a median over {_TARGET_MILLISECONDS} ms", *slow, sep="\n  ")
    if options.browser:
        opened = measure_page_load_ms(
            create_one_time_link(workspace.home, url), f"{url}/conversations/{route_values['conversations']}"
        )
        print(f"The longest conversation opens in {opened:.0f} ms.")


if __name__ == "__main__":
    main()
