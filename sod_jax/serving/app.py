"""The routes."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, File, HTTPException, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image

from sod_jax.errors import SodError, TooLargeError
from sod_jax.imaging.reading import Record, is_animated, open_image
from sod_jax.models.predictor import Predictor
from sod_jax.models.streaming import Finding
from sod_jax.outputs.file_types import FILE_TYPES, require_alpha
from sod_jax.outputs.pictures import encode_picture
from sod_jax.outputs.stamps import Stamp, digest
from sod_jax.rendering.backgrounds import Background, open_background, parse_background
from sod_jax.rendering.style import Style
from sod_jax.serving.engine import Engine, Task
from sod_jax.serving.limits import Limits
from sod_jax.serving.options import Options
from sod_jax.version import SOFTWARE, __version__

_SERVED = Stamp(digest("served"))
_ANSWERS: dict[int | str, Any] = {
    200: {
        "description": "The picture. `X-Empty-Scene: true` says that it seems to have no subject.",
        "content": {f"image/{name}": {} for name in ("png", "webp", "jpeg")},
    },
    400: {"description": "The photo cannot be read, or the options do not go together."},
    401: {"description": "The token is missing or wrong."},
    413: {"description": "The upload has too many bytes or pixels."},
    503: {"description": "The queue is full."},
}


def create_app(models: Mapping[str, Predictor], limits: Limits) -> FastAPI:
    """Put it behind a `Gate`, which enforces the limits on bytes and on the queue."""
    app = FastAPI(
        title=SOFTWARE,
        version=__version__,
        docs=None,  # FastAPI's own pages about the schema load their scripts from the internet
        redirect_slashes=False,  # curl would save the empty redirect as the picture
    )
    engine = Engine()

    @app.post("/predict", response_class=Response, responses=_ANSWERS)
    async def predict(
        request: Request,
        options: Annotated[Options, Query()],
        file: Annotated[UploadFile, File(description="The photo.")],
        background_file: Annotated[
            UploadFile | None, File(description="A picture to put behind the cut-out.")
        ] = None,
    ) -> Response:
        """The same picture as `sod predict` writes."""
        _check_fields([name for name, _ in (await request.form()).multi_items()])
        task = await run_in_threadpool(_make_task, models, limits, options, file, background_file)
        return await _unless_abandoned(request, engine.submit(task))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers once the models are compiled."""
        return {"status": "ok"}

    @app.get("/models")
    async def list_models() -> dict[str, Any]:
        """The models that were named at the start, and the limits."""
        return {"models": list(models), "limits": vars(limits)}

    @app.exception_handler(SodError)
    async def refuse(_: Request, error: SodError) -> Response:
        return JSONResponse(
            {"detail": str(error)}, 413 if isinstance(error, TooLargeError) else 400
        )

    @app.exception_handler(RequestValidationError)
    async def explain(_: Request, error: RequestValidationError) -> Response:
        return JSONResponse({"detail": "; ".join(map(_describe, error.errors()))}, 422)

    page = StaticFiles(directory=Path(__file__).parent / "page")
    app.mount("/page", page)
    app.mount("/photos", StaticFiles(packages=[("sod_jax", "photos")]))

    @app.get("/", include_in_schema=False)
    async def index(request: Request) -> Response:
        return await page.get_response("index.html", request.scope)

    return app


def _check_fields(names: list[str]) -> None:
    """FastAPI would pass over these in silence."""
    for name in names:
        if name not in ("file", "background_file"):
            raise HTTPException(422, f"{name}: the form takes only files; options go in the query")
        if names.count(name) > 1:
            raise HTTPException(422, f"{name}: send one picture in a request, not several")


def _describe(problem: Mapping[str, Any]) -> str:
    part, name = problem["loc"][0], problem["loc"][-1]
    advice = f"send a picture in this multipart field, as curl -F {name}=@photo.jpg does"
    return f"{name}: {advice if part == 'body' else problem['msg']}"


def _make_task(
    models: Mapping[str, Predictor],
    limits: Limits,
    options: Options,
    file: UploadFile,
    background_file: UploadFile | None,
) -> Task:
    name = options.model or next(iter(models))
    if name not in models:
        raise SodError(f"model must be one of: {', '.join(models)}")
    looks = options.model_dump(include={"format", "crop", "threshold", "clear_backdrop"})
    style = Style.implied(background=_background(options, background_file, limits), **looks)
    file_type = FILE_TYPES[options.file_type]
    if style.is_transparent:
        require_alpha(file_type)
    model = models[name].at(options.quality or models[name].quality).for_style(style)
    model.empty_check = options.empty_check

    def answer(photo: Image.Image, found: Finding) -> Response:
        # Only now, so that a full queue holds no decoded pictures.
        opened = open_background(style.background) if background_file else style.background
        picture = model.render(photo, found, replace(style, background=opened))
        content = encode_picture(picture, file_type, _SERVED, exact=style.is_exact)
        headers = {"X-Empty-Scene": str(found.is_empty).lower(), "Cache-Control": "no-store"}
        return Response(content, 200, headers, f"image/{file_type.name}")

    return Task(model, _read_upload(file, "the photo", limits), answer)


def _background(
    options: Options, file: UploadFile | None, limits: Limits
) -> Background | Record | None:
    if file and options.background:
        raise SodError("give background or background_file, not both")
    if file:
        return _read_upload(file, "the background", limits)
    if options.background is None:
        return None
    if background := parse_background(options.background):
        return background
    raise SodError(
        "background must be a colour or blur; write a colour's # as %23, "
        "and send a picture as background_file"
    )


def _read_upload(file: UploadFile, name: str, limits: Limits) -> Record:
    """Judged by its header alone."""
    content = file.file.read()
    file.file.close()
    record = Record(name, lambda: content, "")
    with open_image(record, limits.megapixels) as image:
        moves = is_animated(image)
    if moves:
        raise SodError(f"{name} is animated; `sod predict` keeps every frame")
    return record


async def _unless_abandoned(request: Request, result: Future[Response]) -> Response:
    answer: asyncio.Future[Any] = asyncio.wrap_future(result)
    leaving: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    if not answer.done() and result.cancel():
        raise HTTPException(499, "the client has left")
    return await answer
