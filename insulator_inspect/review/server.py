"""The HTTP interface. Handlers run in worker threads, and one lock guards the session."""

import mimetypes
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ..defects.grouping import Defect
from ..defects.store import ConflictError
from ..io.images import read_image_header
from ..io.source_locator import SourceLocator, read_source_image
from ..report.crops import load_crop
from ..report.thumbnails import encode_jpeg
from ..structures.results import is_thumbnail_name
from ..utils.errors import InputError, OperationFailedError, describe_error
from . import queries
from .operations import OperationRequest, perform_operation
from .proposals import MatchProposer
from .security import SameOriginMiddleware
from .session import ReviewSession
from .updating import refresh_report

MAX_REQUEST_BYTES = 1 << 20
SOURCE_JPEG_QUALITY = 95
# The static report has inline scripts, and its own stricter policy in a meta element.
_REPORT_HEADERS = {"Content-Security-Policy": "frame-ancestors 'none'"}


def _is_displayable(path: Path) -> bool:
    """Return whether a browser decodes the file to the same pixel grid as the inspection did."""
    with path.open("rb") as file:
        return file.read(2) == b"\xff\xd8" and read_image_header(path).orientation == 1


def _create_error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return JSONResponse(dict(error=f"{'.'.join(map(str, first['loc'])) or 'request'}: {first['msg']}."), 400)
    if isinstance(error, HTTPException):
        return JSONResponse(dict(error=error.detail), error.status_code)
    status_code = 409 if isinstance(error, ConflictError) else 400 if isinstance(error, InputError) else 500
    return JSONResponse(dict(error=describe_error(error)), status_code)


class ReviewServer:
    """The endpoints of one report."""

    def __init__(self, session: ReviewSession, locator: SourceLocator) -> None:
        """Serve ``session``, with the source files that ``locator`` finds."""
        self._session, self._locator = session, locator
        self._proposer = MatchProposer(session.directory, locator)
        self._session_lock, self._export_lock = threading.Lock(), threading.Lock()
        self._exported_summary = session.summary
        self._is_export_stale = session.summary["review"]["revision"] != session.decisions.revision

    @cached_property
    def missing_files(self) -> list[str]:
        """The names of the source files that were not found."""
        return self._locator.list_missing_files(self._session.images.values())

    def export_report(self) -> dict[str, Any]:
        """Rewrite the report's files if they lack a decision, and return the summary. Reviewing may go on meanwhile."""
        with self._export_lock:
            if (
                self._is_export_stale
                or self._exported_summary["review"]["revision"] != self._session.decisions.revision
            ):
                self._exported_summary = refresh_report(self._session.directory, self._locator)
                self._is_export_stale = False
            return self._exported_summary

    def _call_locked[T](self, function: Callable[..., T], *arguments: Any) -> T:
        with self._session_lock:
            return function(self._session, *arguments)

    def _get_report(self, request: Request) -> Response:
        return JSONResponse(self._call_locked(queries.describe_report))

    def _get_missing_files(self, request: Request) -> Response:
        return JSONResponse(dict(count=len(self.missing_files), examples=self.missing_files[:3]))

    def _get_queue(self, request: Request) -> Response:
        query = queries.QueueFilter.model_validate(dict(request.query_params))
        return JSONResponse(self._call_locked(queries.list_queue, query))

    def _get_image(self, request: Request) -> Response:
        return JSONResponse(self._call_locked(queries.describe_image, request.path_params["image_key"]))

    def _get_source(self, request: Request) -> Response:
        result = self._session.get_image(request.path_params["image_key"])
        if (path := self._locator.find_source(result)) is None:
            raise HTTPException(404, "The source file was not found. Restart insulator-review with --photos DIR.")
        if "time_s" not in result and _is_displayable(path):
            return Response(path.read_bytes(), media_type="image/jpeg")
        image = read_source_image(path, result.get("time_s"))
        return Response(encode_jpeg(image, SOURCE_JPEG_QUALITY, "444"), media_type="image/jpeg")

    def _find_defect(self, request: Request) -> Defect:
        """Return the defect of the requested box, with that box as its first observation."""
        with self._session_lock:
            box = self._session.get_box(request.path_params["image_key"], request.path_params["box_id"])
            if box["role"] != "defect":
                raise HTTPException(404, "This box is not a defect.")
            defect = self._session.get_defect(box["defect_id"])
        return defect._replace(observations=sorted(defect.observations, key=lambda item: item.box is not box))

    def _get_crop(self, request: Request) -> Response:
        crop = load_crop(self._session.directory, self._find_defect(request).observations[0], self._locator)
        if crop is None:
            raise HTTPException(404, "Neither the crop nor the source file was found.")
        return Response(encode_jpeg(crop.image), media_type="image/jpeg")

    def _get_matches(self, request: Request) -> Response:
        defect = self._find_defect(request)
        observations = self._proposer.rank_candidates(defect, self._call_locked(queries.list_merge_candidates, defect))
        return JSONResponse([queries.describe_observation(observation) for observation in observations])

    async def _post_operation(self, request: Request) -> Response:
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            raise HTTPException(415, "Content-Type must be application/json.")
        operation_request = OperationRequest.model_validate_json(await request.body())
        return JSONResponse(await run_in_threadpool(self._call_locked, perform_operation, operation_request))

    def _post_export(self, request: Request) -> Response:
        return JSONResponse(self.export_report()["review"])

    def _get_report_file(self, request: Request) -> Response:
        name = request.path_params["name"]
        path = self._session.directory.resolve() / name
        is_listed = is_thumbnail_name(name) or (name == path.name and name in self._exported_summary["output_files"])
        if not is_listed or path.resolve() != path or not path.is_file():
            raise HTTPException(404, "The report has no such file.")
        if not is_thumbnail_name(name):
            self.export_report()
        return FileResponse(path, headers=_REPORT_HEADERS)

    def create_app(self) -> Starlette:
        """Return the ASGI application."""
        mimetypes.add_type("text/javascript", ".js")  # some Windows registries say text/plain, which blocks modules
        routes = [
            Route("/api/report", self._get_report),
            Route("/api/missing-files", self._get_missing_files),
            Route("/api/queue", self._get_queue),
            Route("/api/images/{image_key}", self._get_image),
            Route("/api/images/{image_key}/source", self._get_source),
            Route("/api/images/{image_key}/boxes/{box_id}/crop", self._get_crop),
            Route("/api/images/{image_key}/boxes/{box_id}/matches", self._get_matches),
            Route("/api/operations", self._post_operation, methods=["POST"]),
            Route("/api/export", self._post_export, methods=["POST"]),
            Route("/report/{name:path}", self._get_report_file),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
        middleware = [
            Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
            Middleware(SameOriginMiddleware),
        ]
        errors = (ValidationError, HTTPException, InputError, OperationFailedError, OSError)
        return Starlette(
            routes=routes,
            middleware=middleware,
            exception_handlers=dict.fromkeys(errors, _create_error_response),
            max_body_size=MAX_REQUEST_BYTES,
        )
