"""Shared API routing. A route is a plain function that returns a dataclass, which is also its schema."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, Literal, get_args

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict

from throughline.errors import InvalidInputError
from throughline.web.csv_export import build_csv_response

MAX_PAGE_SIZE = 10_000

ProjectQuery = Annotated[str | None, Query(description="A project's name or id. Default: all that you may see.")]
ProjectsQuery = Annotated[
    list[str] | None, Query(description="A project's name or id. Repeat it for several. Default: all that you may see.")
]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="Maximum number of items.")]
Offset = Annotated[int, Query(ge=0, le=2**31, description="Number of items to skip.")]
Tools = Annotated[list[str] | None, Query(description="Only this tool. Repeat it for several.")]
Since = Annotated[str | None, Query(description="From this date or time (default: UTC), or an age: 12h, 3d, 2w.")]
Until = Annotated[str | None, Query(description="Up to and including this date, or up to this time.")]


class RequestBody(BaseModel):
    """Base class for JSON request bodies. Unknown keys are rejected."""

    model_config = ConfigDict(extra="forbid")


@dataclass(frozen=True)
class ErrorResponse:
    """The body of an error response."""

    detail: str


@dataclass(frozen=True)
class Pagination:
    """Pagination parameters. A route with a `page` parameter that returns a list gets a Link header and CSV output."""

    limit: int
    offset: int
    format: str
    request: Request

    def slice_items(self, items: list[Any]) -> list[Any]:
        """Return this page of `items`, for lists that are small enough to load completely."""
        return items[self.offset : self.offset + self.limit]

    def build_response(self, items: list[Any]) -> Response:
        """Encode `items` as JSON or CSV, with a Link header if the page is full."""
        response = build_csv_response(items) if self.format == "csv" else _build_json_response(items)
        if len(items) == self.limit:
            next_url = self.request.url.include_query_params(offset=self.offset + self.limit)
            response.headers["Link"] = f'<?{next_url.query}>; rel="next"'
        return response


async def _get_pagination(
    request: Request, limit: Limit = 100, offset: Offset = 0, format: Literal["json", "csv"] = "json"
) -> Pagination:
    return Pagination(limit, offset, format, request)


PaginationDependency = Annotated[Pagination, Depends(_get_pagination)]


class _MsgspecRoute(APIRoute):
    """Encodes results with msgspec, like the CLI, so that output is identical and not validated twice."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        @wraps(endpoint)
        def call_and_encode(**arguments: Any) -> Response:
            result = endpoint(**arguments)
            if isinstance(result, Response):
                return result
            page = arguments.get("page")
            return page.build_response(result) if page and isinstance(result, list) else _build_json_response(result)

        super().__init__(path, call_and_encode, **options)


async def _reject_misplaced_input(request: Request) -> None:
    """Refuse a write that would ignore input such as `dry_run`: a body field in the query, or an unexpected body."""
    route: APIRoute = request.scope["route"]
    if route.body_field:
        annotation = route.body_field.field_info.annotation
        for body_type in (annotation, *get_args(annotation)):
            if names := request.query_params.keys() & getattr(body_type, "model_fields", {}):
                raise InvalidInputError(f"Send `{min(names)}` in the JSON body, not in the query.")
    elif request.method not in ("GET", "HEAD") and "requestBody" not in (route.openapi_extra or {}):
        body = b"".join((await request.body()).split())
        if body not in (b"", b"{}", b"null"):
            raise InvalidInputError("This route takes no body. /api/openapi.json lists its query parameters.")


def create_router(name: str) -> APIRouter:
    """Create a router under /api with the OpenAPI tag `name`. Operation ids default to function names."""
    return APIRouter(
        prefix="/api",
        tags=[name],
        route_class=_MsgspecRoute,
        dependencies=[Depends(_reject_misplaced_input)],
        generate_unique_id_function=lambda route: route.name,
        responses={
            "4XX": {"model": ErrorResponse, "description": "The request was refused. `detail` says why."},
            503: {"model": ErrorResponse, "description": "The database or a model cannot be reached."},
        },
    )


def describe_request_body(body_type: type) -> dict[str, Any]:
    """Return `openapi_extra` for a route that decodes `body_type` itself, with msgspec."""
    (root,), components = msgspec.json.schema_components([body_type], ref_template="{name}")

    def inline_references(schema: Any) -> Any:
        if isinstance(schema, list):
            return list(map(inline_references, schema))
        if not isinstance(schema, dict):
            return schema
        resolved = components.get(schema.get("$ref", ""), {}) | schema
        return {
            key: inline_references(value) for key, value in resolved.items() if key not in ("$ref", "discriminator")
        }

    return {"requestBody": {"required": True, "content": {"application/json": {"schema": inline_references(root)}}}}


def _build_json_response(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
