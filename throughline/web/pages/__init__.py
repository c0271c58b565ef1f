"""The dashboard: one module per group of pages, each with a `router`. Templates and styles lie beside this package."""

from importlib import import_module
from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

_MODULES = [
    "home",
    "conflicts",
    "memories",
    "forget",
    "search",
    "ask",
    "conversations",
    "work",
    "insights",
    "health",
    "setup",
    "audit",
    "projects",
    "account",
    "team",
]


def add_routes(app: FastAPI) -> None:
    """Register the dashboard routers and static files on `app`."""
    for module in _MODULES:
        app.include_router(import_module(f"{__name__}.{module}").router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent.parent / "static"))
