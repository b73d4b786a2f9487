"""The HTTP interface. Handlers run in worker threads, and one lock guards the session."""

import json
import mimetypes
import threading
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ..io.images import read_image_header
from ..io.source_locator import SourceLocator, read_source_image
from ..pipeline.crops import Crop, load_crop, open_preview
from ..pipeline.thumbnails import encode_jpeg
from ..report.summary import summarize_review
from ..report.writing import CHANGES_NAME, REPORT_FILES, has_current_exports, write_report
from ..store.database import Store
from ..structures.defects import Observation
from ..structures.results import get_image_size, is_thumbnail_name
from ..utils.errors import InputError, OperationFailedError, describe_error
from . import overview, queries
from .operations import OperationRequest, perform_operation
from .placement import describe_placement
from .proposals import MatchProposer
from .queues import QueueFilter, list_queue
from .security import AccessMiddleware, Credentials
from .session import ConflictError, ReviewSession

MAX_REQUEST_BYTES = 1 << 20
SOURCE_JPEG_QUALITY = 95
FRAME_BGR = (32, 45, 255)
_INTEGER = TypeAdapter(int)
# The static report has inline scripts, and its own stricter policy in a meta element.
_REPORT_HEADERS = {"Content-Security-Policy": "frame-ancestors 'none'"}


def _is_displayable(path: Path) -> bool:
    """Return whether a browser decodes the file to the same pixel grid as the inspection did."""
    with path.open("rb") as file:
        return file.read(2) == b"\xff\xd8" and read_image_header(path).orientation == 1


def _draw_frame(crop: Crop, xyxy: list[float]) -> np.ndarray:
    """Return the pixels of ``crop`` with a frame outside the box ``xyxy``, so that it hides nothing of the defect."""
    scale, margin = crop.image.shape[1] / (crop.xyxy[2] - crop.xyxy[0]), crop.image.shape[1] // 100 + 2
    corners = (np.reshape(xyxy, (2, 2)) - crop.xyxy[:2]) * scale + [[-margin], [margin]]
    first, second = corners.round().astype(int).tolist()
    return cv2.rectangle(crop.image.copy(), first, second, FRAME_BGR, margin // 2)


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

    def __init__(self, session: ReviewSession, locator: SourceLocator, credentials: Credentials) -> None:
        """Serve ``session``, with the source files that ``locator`` finds."""
        self._session, self._locator, self._credentials = session, locator, credentials
        self._proposer = MatchProposer(locator)
        self._session_lock, self._export_lock = threading.Lock(), threading.Lock()

    @cached_property
    def missing_files(self) -> list[str]:
        """The names of the source files that were not found."""
        return self._locator.list_missing_files(self._session.register.boxes.images.values())

    def export_report(self) -> dict[str, Any] | None:
        """Write the exports and return the summary, unless they are current. Reviewing may go on meanwhile."""
        with self._export_lock, self._connect_store() as store:
            return None if has_current_exports(store) else write_report(store, self._locator)

    def _connect_store(self) -> Store:
        return self._call_locked(ReviewSession.connect_store)

    def _call_locked[T](self, function: Callable[..., T], *arguments: Any) -> T:
        with self._session_lock:
            return function(self._session, *arguments)

    def _get_report(self, request: Request) -> Response:
        return JSONResponse(
            dict(self._call_locked(overview.describe_report), renewal_key=self._credentials.renewal_key)
        )

    def _get_towers(self, request: Request) -> Response:
        return JSONResponse(self._call_locked(overview.list_towers))

    def _get_tower_defects(self, request: Request) -> Response:
        return JSONResponse(self._call_locked(overview.describe_tower_defects, request.query_params.get("tower", "")))

    def _get_filtered(self, function: Callable[[ReviewSession, QueueFilter], Any], request: Request) -> Response:
        return JSONResponse(self._call_locked(function, QueueFilter.model_validate(dict(request.query_params))))

    def _get_missing_files(self, request: Request) -> Response:
        return JSONResponse(dict(count=len(self.missing_files), examples=self.missing_files[:3]))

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

    def _get_preview(self, request: Request) -> Response:
        image = self._session.get_image(request.path_params["image_key"])
        with self._connect_store() as store:
            if not (data := store.read_thumbnail(image.get("preview", ""))):
                raise HTTPException(404, "The report has no preview of this image.")
        return Response(data, media_type="image/jpeg")

    def _get_observation(self, request: Request) -> Observation:
        return self._call_locked(
            ReviewSession.get_observation, request.path_params["image_key"], request.path_params["box_id"]
        )

    def _get_crop(self, request: Request) -> Response:
        """The view ``wide`` is a work order's crop. ``context`` adds a frame to it, and ``overview`` to the preview."""
        observation, view = self._get_observation(request), request.query_params.get("view")
        with self._connect_store() as store:
            if view == "overview":
                preview = open_preview(store, observation.image)
                crop = Crop(preview.image, [0, 0, *get_image_size(observation.image)]) if preview else None
            else:
                crop = load_crop(store, observation, self._locator, is_wide=view is not None)
        if crop is None:
            raise HTTPException(404, "Neither the crop nor the source file was found.")
        image = _draw_frame(crop, observation.box["xyxy"]) if view in ("context", "overview") else crop.image
        return Response(encode_jpeg(image), headers={"X-Window": json.dumps(crop.xyxy)}, media_type="image/jpeg")

    def _get_matches(self, request: Request) -> Response:
        observation = self._get_observation(request)
        with self._session_lock:
            defect = self._session.register.get_defect(observation.box)
            groups = queries.list_merge_candidates(self._session, defect)
        defect = defect._replace(observations=[observation, *defect.observations])
        with self._connect_store() as store:
            ranked_groups = [self._proposer.rank_candidates(store, defect, group) for group in groups]
        return JSONResponse(self._call_locked(queries.describe_matches, *ranked_groups))

    def _get_placement(self, request: Request) -> Response:
        arguments = request.path_params["image_key"], request.path_params["box_id"]
        return JSONResponse(self._call_locked(describe_placement, *arguments))

    def _get_defect(self, request: Request) -> Response:
        return JSONResponse(self._call_locked(queries.find_defect, request.query_params.get("id", "")))

    def _get_progress(self, request: Request) -> Response:
        after_version = _INTEGER.validate_python(request.query_params.get("after_version", 0))
        return JSONResponse(self._call_locked(overview.describe_progress, after_version))

    async def _post_operation(self, request: Request) -> Response:
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            raise HTTPException(415, "Content-Type must be application/json.")
        operation_request = OperationRequest.model_validate_json(await request.body())
        return JSONResponse(await run_in_threadpool(self._call_locked, perform_operation, operation_request))

    def _post_export(self, request: Request) -> Response:
        self.export_report()
        with self._session_lock:
            return JSONResponse(summarize_review(self._session.register))

    def _get_report_file(self, request: Request) -> Response:
        name = request.path_params["name"]
        path = self._session.directory.resolve() / name
        is_export = name in (*REPORT_FILES, CHANGES_NAME)
        if is_export:
            self.export_report()
        if not (is_export or is_thumbnail_name(name)) or path.resolve() != path or not path.is_file():
            raise HTTPException(404, "The report has no such file.")
        return FileResponse(path, headers=_REPORT_HEADERS)

    def create_app(self) -> Starlette:
        """Return the ASGI application."""
        mimetypes.add_type("text/javascript", ".js")  # some Windows registries say text/plain, which blocks modules
        routes = [
            Route("/api/report", self._get_report),
            Route("/api/missing-files", self._get_missing_files),
            Route("/api/uninspected-files", partial(self._get_filtered, overview.describe_uninspected_files)),
            Route("/api/towers", self._get_towers),
            Route("/api/tower-defects", self._get_tower_defects),
            Route("/api/image-positions", partial(self._get_filtered, overview.list_image_positions)),
            Route("/api/queue", partial(self._get_filtered, list_queue)),
            Route("/api/images/{image_key}", self._get_image),
            Route("/api/progress", self._get_progress),
            Route("/api/defect", self._get_defect),
            Route("/api/images/{image_key}/preview", self._get_preview),
            Route("/api/images/{image_key}/source", self._get_source),
            Route("/api/images/{image_key}/boxes/{box_id}/crop", self._get_crop),
            Route("/api/images/{image_key}/boxes/{box_id}/matches", self._get_matches),
            Route("/api/images/{image_key}/boxes/{box_id}/placement", self._get_placement),
            Route("/api/operations", self._post_operation, methods=["POST"]),
            Route("/api/export", self._post_export, methods=["POST"]),
            Route("/report/{name:path}", self._get_report_file),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
        middleware = [
            Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
            Middleware(AccessMiddleware, self._credentials),
        ]
        errors = (ValidationError, HTTPException, InputError, OperationFailedError, OSError)
        return Starlette(
            routes=[Mount("/{token}", routes=routes)],
            middleware=middleware,
            exception_handlers=dict.fromkeys(errors, _create_error_response),
            max_body_size=MAX_REQUEST_BYTES,
        )
