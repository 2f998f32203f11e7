"""The routes."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import Headers, QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from yolo_engine.defaults import CONF, IOU
from yolo_engine.errors import InputError
from yolo_engine.inference import Detector
from yolo_engine.inference.names import split_classes
from yolo_engine.serving.access import Access
from yolo_engine.serving.intake import Intake
from yolo_engine.serving.limits import Limits
from yolo_engine.serving.workers import Workers

_PAGE = Path(__file__).with_name("page.html")
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src blob: data:; "
    "frame-ancestors 'none'"
)
_BINARY = {"type": "string", "format": "binary"}
_BODIES = {
    "application/octet-stream": {"schema": _BINARY},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}},
}
_REFUSALS = {
    401: "The token is missing or wrong.",
    403: "The Host or Origin header is a stranger's.",
    408: "The body took too long to arrive.",
    413: "The body has too many bytes.",
    422: "The image is unreadable or has too many pixels, or an option is wrong.",
    503: "The queue is full.",
}


class Query(BaseModel, extra="forbid"):
    """What is left out or empty is as the server was started."""

    conf: float | None = Field(None, ge=0, le=1, description="Keep scores above this.")
    iou: float | None = Field(None, ge=0, le=1, description="Drop a box that overlaps a better one by more than this.")
    classes: list[str] | None = Field(None, max_length=1000, description="Keep only these, by name or number.")
    max_detections: int | None = Field(None, ge=1, description="Keep at most this many boxes, the best.")


_PARAMETERS = [
    {"name": name, "in": "query", "schema": schema} for name, schema in Query.model_json_schema()["properties"].items()
]


class Detection(BaseModel):
    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2 in pixels of the upright image.")
    score: float
    class_id: int
    name: str


class Answer(BaseModel):
    source: str | None = Field(description="The name of the form's file.")
    frame: int
    width: int
    height: int
    detections: list[Detection]


class Refusal(BaseModel):
    detail: str


def create_app(detector: Detector, access: Access, limits: Limits, defaults: Mapping[str, Any]) -> FastAPI:
    """`defaults` are keywords of the detector's call."""
    defaults = {"conf": CONF, "iou": IOU, "classes": None, "max_detections": None, **defaults}
    # This refuses wrong defaults now, and spares the first request the warming up.
    detector(np.zeros((32, 32, detector.architecture.input.channels), np.uint8), **defaults)
    intake = Intake(Workers(detector, limits), limits)
    page = _PAGE.read_text(encoding="utf-8").replace("$conf", str(defaults["conf"]))
    script = _PAGE.with_suffix(".js").read_bytes()

    # FastAPI's own pages fetch their scripts from the internet.
    app = FastAPI(
        title="yolo_engine",
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={InputError: _refuse, ValidationError: _refuse},
    )
    if access.origins:
        app.add_middleware(CORSMiddleware, allow_origins=access.origins, allow_methods=["POST"], allow_headers=["*"])
    app.add_middleware(_Guard, access)

    @lru_cache(64)  # FastAPI's own reading of a query takes as long as all else that it does for a request
    def options_of(query: bytes) -> dict[str, Any]:
        given = QueryParams([pair for pair in QueryParams(query).multi_items() if pair[1]])
        classes = split_classes(given.getlist("classes"), detector.names)
        checked = Query.model_validate({**given, "classes": classes})
        return {**defaults, **checked.model_dump(exclude_none=True)}

    @app.post(
        "/detect",
        response_model=Answer,
        responses={status: {"description": text, "model": Refusal} for status, text in _REFUSALS.items()},
        openapi_extra={"parameters": _PARAMETERS, "requestBody": {"required": True, "content": _BODIES}},
    )
    async def detect(request: Request) -> Response:
        """Find the objects in one image. Where the server has a token, send `Authorization: Bearer TOKEN`."""
        if not access.admits(request.headers):
            message = "this server needs its token, in the header `Authorization: Bearer TOKEN`"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        options = options_of(request.scope["query_string"])
        return Response(await intake.answer(request, options), media_type="application/json")

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        """The model is loaded. `queued` counts the images that are waiting or being run."""
        return {"status": "ok", "queued": intake.queued}

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/page.js", include_in_schema=False)
    async def show_script() -> Response:
        return Response(script, media_type="text/javascript")

    return app


async def _refuse(_: Request, error: Exception) -> Response:
    """One line, like every other refusal. A parameter's value is not repeated, as it may be a misplaced token."""
    if not isinstance(error, ValidationError):
        return JSONResponse({"detail": str(error)}, 422)
    first = error.errors()[0]
    unknown = f"no such option; there are {', '.join(Query.model_fields)}"
    problem = unknown if first["type"] == "extra_forbidden" else first["msg"]
    return JSONResponse({"detail": f"{first['loc'][-1]}: {problem}"}, 422)


class _Guard:
    """Turns away what a stranger's web page may have sent, on every route."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = scope["type"] == "http" and self._access.objection(Headers(scope=scope))
        await (JSONResponse({"detail": objection}, 403) if objection else self._app)(scope, receive, send)
