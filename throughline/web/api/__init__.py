"""The HTTP API: one module per resource, each with a `router` from `routing.create_router`."""

from importlib import import_module

from fastapi import FastAPI

_MODULES = [
    "search",
    "history",
    "memories",
    "ask",
    "conflicts",
    "handoffs",
    "tasks",
    "rules",
    "briefs",
    "extraction",
    "forget",
    "conversations",
    "projects",
    "workspace",
    "archive",
    "insights",
    "push",
    "accounts",
    "teams",
    "roles",
]


def add_routes(app: FastAPI) -> None:
    """Register the API routers and the OpenAPI security scheme on `app`."""
    for module in _MODULES:
        app.include_router(import_module(f"{__name__}.{module}").router)
    generate_schema = app.openapi

    def build_openapi_document() -> dict[str, object]:
        """Add the bearer scheme, which FastAPI cannot infer because middleware checks the token."""
        document = generate_schema()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}

    app.openapi = build_openapi_document  # type: ignore[method-assign]
