"""Assembles the API, dashboard and MCP endpoint behind the security middleware."""

import logging
from collections.abc import Sequence
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route

from throughline.db.workspace import Workspace
from throughline.mcp import http as mcp
from throughline.web import api, pages
from throughline.web.errors import build_error_response
from throughline.web.middleware import SecurityMiddleware
from throughline.web.pages.login import router


def create_app(workspace: Workspace, *, allowed_hosts: Sequence[str] = ()) -> FastAPI:
    """Create the ASGI application, which accepts loopback host names and `allowed_hosts`."""
    logging.getLogger("uvicorn.access").addFilter(_drop_log_record)
    # FastAPI's own documentation pages load scripts from a third party.
    app = FastAPI(
        title="Throughline",
        version=version("throughline-memory"),
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        # Telemetry would send request URLs to any collector configured in the environment.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: build_error_response, RequestValidationError: build_error_response},
    )
    app.state.workspace = workspace
    app.add_middleware(SecurityMiddleware, allowed_hosts=allowed_hosts)
    api.add_routes(app)
    pages.add_routes(app)
    app.include_router(router)
    app.router.routes.append(Route(mcp.PATH, mcp.MCPEndpoint(), methods=["POST"]))
    return app


def _drop_log_record(record: logging.LogRecord) -> bool:
    """Drop every access log record, because URLs contain queries and one-time link codes."""
    return False
