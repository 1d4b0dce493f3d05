"""The service, as a real process on a free port of this machine."""

import io
import re
import shutil
import signal
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import sod_jax
from sod_jax.data.scenes import draw_scene
from sod_jax.errors import SodError
from sod_jax.serving.engine import Engine, Task
from tests.helpers import EXAMPLES, finish, pixels, save, sod, start_python
from tests.test_images import exif
from tests.test_predict import PHOTO

for module in ("fastapi", "uvicorn"):
    pytest.importorskip(module)

from starlette.testclient import TestClient  # noqa: E402

from sod_jax.serving import running  # noqa: E402
from sod_jax.serving.access import Gate  # noqa: E402
from sod_jax.serving.app import create_app  # noqa: E402
from sod_jax.serving.limits import Limits  # noqa: E402


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


CONTENT = encoded(PHOTO)


@contextmanager
def serving(*arguments, **variables):
    process = start_python("-m", "sod_jax", "serve", "--port=0", *arguments, **variables)
    try:
        address = next(x for line in process.stdout if (x := re.search(r"http://\S+", line)))[0]
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
            yield process, client
    finally:
        process.kill()


@pytest.fixture(scope="module")
def client():
    models = ("--model=hpca", "--model=<i>=center")
    with serving(*models, "--max-mb=1", "--max-megapixels=2", "--max-queue=8") as (_, client):
        yield client


def post(client, content=CONTENT, headers=None, **query):
    return client.post("/predict", params=query, files={"file": content}, headers=headers)


def start_upload(client, length=900_000, path="/predict"):
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; "
    connection.sendall(f"{head}boundary=b\r\nContent-Length: {length}\r\n\r\n--b\r\n".encode())
    return connection


@pytest.mark.parametrize(
    "query",
    [{}, {"format": "cutout"}, {"format": "mask", "quality": "best"}, {"background": "blur"}],
)
def test_the_same_pixels_as_the_command_line(client, query):
    options = [f"--{key}={value}" for key, value in query.items()]
    sod("predict", save(PHOTO, "x.png"), "--out=out.png", "--model=hpca", *options)
    answer = post(client, **query)
    assert answer.headers["content-type"] == "image/png"
    assert_array_equal(pixels(io.BytesIO(answer.content)), pixels("out.png"))


def test_a_background_is_uploaded_and_never_named(client):
    path = save(Image.new("RGB", (9, 9), "red"), "red.png").resolve()
    for value in (str(path), f"file://{path}"):
        assert "must be a colour or blur" in post(client, background=value).json()["detail"]
    files = {"file": CONTENT, "background_file": path.read_bytes()}
    answer = client.post("/predict", params={"model": "<i>", "file_type": "jpeg"}, files=files)
    assert Image.open(io.BytesIO(answer.content)).getpixel((0, 0))[0] > 250


def test_health_and_the_schema(client):
    assert client.get("/health").json() == {"status": "ok"}
    parameters = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["parameters"]
    described = {x["name"] for x in parameters if x["description"]}
    assert described >= {"format", "quality", "background", "model"}
    assert client.get("/docs").status_code == client.get("/page/../app.py").status_code == 404


@pytest.mark.parametrize(
    ("content", "query", "status", "cause"),
    [
        (b"junk", {}, 400, "the photo is not an image"),
        (CONTENT[:999], {}, 400, "truncated"),
        (
            encoded(PHOTO, "GIF", save_all=True, append_images=[PHOTO.rotate(9)]),
            {},
            400,
            "animated",
        ),
        (CONTENT, {"model": "default"}, 400, "must be one of: hpca, <i>"),
        (CONTENT, {"format": "cutout", "file_type": "jpeg"}, 400, "transparency"),
        (CONTENT, {"format": "map", "background": "red"}, 400, "not a map"),
        (CONTENT, {"quality": "high"}, 422, "quality: "),
        (CONTENT, {"url": "x"}, 422, "url: "),
        (bytes(1_100_000), {}, 413, "limit of 1 MB"),
        (encoded(Image.new("1", (2000, 1001))), {}, 413, "limit of 2 megapixels"),
        (encoded(Image.new("1", (20000, 10000))), {}, 413, "limit of 2 megapixels"),
        (CONTENT, {"background": ""}, 400, "# as %23"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause(client, content, query, status, cause):
    answer = post(client, content, **query)
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


def test_an_option_in_the_form_is_not_ignored(client):
    answer = client.post("/predict", files={"file": CONTENT}, data={"format": "cutout"})
    assert (answer.status_code, answer.json()["detail"][:7]) == (422, "format:")


def test_a_misshapen_request_gets_no_picture(client):
    answer = client.post("/predict", files=[("file", CONTENT)] * 2)
    assert (answer.status_code, "one picture" in answer.text) == (422, True)
    assert "file=@photo.jpg" in client.post("/predict", data={"file": "photo.jpg"}).text
    assert client.post("/predict/", files={"file": CONTENT}).status_code == 404


def test_limits_hold_before_a_body_arrives_and_without_a_length(client):
    with start_upload(client, 10**9) as connection:
        assert b" 413 " in connection.recv(99)
    start = b'--b\r\nContent-Disposition: form-data; name="file"; filename="x"\r\n\r\n'
    headers = {"content-type": "multipart/form-data; boundary=b"}
    chunks = iter([start, *[bytes(100_000)] * 12])
    assert client.post("/predict", content=chunks, headers=headers).status_code == 413


def test_a_full_queue_refuses_and_abandoned_places_come_back(client):
    stalled = []
    while post(client).status_code != 503:
        assert len(stalled) < 30
        stalled.append(start_upload(client))
    assert len(stalled) >= 8
    assert client.get("/health").status_code == 200
    for connection in stalled:
        connection.close()
    assert any(post(client).status_code == 200 or time.sleep(0.1) for _ in range(50))


def test_other_sites_and_names_are_refused(client):
    port = client.base_url.port
    for headers, status in (
        ({"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}, 200),
        ({"Host": f"rebound.example:{port}"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": f"http://localhost.site.example:{port}"}, 403),
        ({"Origin": f"http://localhost:{port + 1}"}, 403),
        ({"Origin": "null"}, 403),
    ):
        assert post(client, headers=headers).status_code == status


def test_another_address_needs_a_token(client):
    for host in ("0.0.0.0", "::", "", "192.0.2.1"):
        assert "SOD_TOKEN" in sod("serve", f"--host={host}", code=1)
    assert "cannot listen" in sod("serve", f"--port={client.base_url.port}", code=1)
    app = create_app({"center": sod_jax.load("center")}, Limits())
    guarded = TestClient(Gate(app, Limits(), None, "sésame"))
    assert guarded.get("/health").status_code == 200
    assert guarded.get("/models").status_code == post(guarded).status_code == 401
    for token, status in (("s", 401), ("", 401), ("sésame", 200)):
        assert (
            post(guarded, headers={"Authorization": f"Bearer {token}".encode()}).status_code
            == status
        )


def test_a_request_without_a_quality_gets_the_models_own():
    model = sod_jax.load("center", quality="fine")
    with TestClient(create_app({"center": model}, Limits())) as client:
        usual, fine, plain = (
            post(client, format="map", **query).content
            for query in ({}, {"quality": "fine"}, {"quality": "plain"})
        )
    assert usual == fine != plain


def test_requests_that_wait_together_share_a_batch_and_keep_their_own_answers():
    model, batches, gate = sod_jax.load("hpca"), [], threading.Event()
    photos = [draw_scene(index)[0] for index in range(5)]
    expected = [model.predict(photo) for photo in photos]
    model.batch_size, answer, engine = 4, model.answer, Engine(workers=1)
    model.answer = lambda batch: (
        batches.append(batch.any((1, 2, 3)).sum()),
        gate.wait(),
        answer(batch),
    )[2]

    def submit(photo):
        return engine.submit(Task(model, photo, lambda _, found: found.saliency))

    results = [submit(photos[0])]
    while not batches:
        time.sleep(0.01)
    submit(PHOTO).cancel()
    broken = submit(b"junk")
    results += map(submit, photos[1:])
    gate.set()
    for result, saliency in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.result(60), saliency, atol=2e-3)
    assert isinstance(broken.exception(), SodError)
    assert batches == [1, 3, 1]


@pytest.mark.slow
def test_sigterm_finishes_what_is_in_flight_and_nothing_is_left_on_disk():
    Path("tmp").mkdir()
    large = encoded(PHOTO.resize((2000, 1500)), compress_level=0)
    rest = b'Content-Disposition: form-data; name="file"; filename="x"\r\n\r\n%b\r\n--b--' % large
    with (
        serving("--model=center", TMPDIR=str(Path("tmp").resolve())) as (process, client),
        ExitStack() as stack,
    ):
        request = client, len(b"--b\r\n" + rest), "/predict?format=cutout"
        uploads = [stack.enter_context(start_upload(*request)) for _ in range(3)]
        client.get("/health")  # by its answer, the uploads have begun
        process.send_signal(signal.SIGTERM)
        assert "finishing the requests" in process.stdout.readline()
        for upload in uploads:
            upload.sendall(rest)
        for upload in uploads:
            head, _, picture = upload.makefile("rb").read().partition(b"\r\n\r\n")
            assert b" 200 " in head
            cutout = Image.open(io.BytesIO(picture))
            assert (cutout.mode, cutout.size) == ("RGBA", (2000, 1500))
        assert "Traceback" not in finish(process)
    assert not list(Path("tmp").iterdir())


def test_signals_are_handled_as_announced_by_the_time_of_the_announcement(monkeypatch):
    handlers, announced = {}, []
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(running.logger, "info", lambda *_: announced.append(dict(handlers)))
    monkeypatch.setattr(running.MultiPartParser, "spool_max_size", 0)  # which serving changes
    monkeypatch.setattr(running, "warm_up", lambda _: None)

    def run(server, _):
        server.server_state.tasks.add("a request")
        handlers[signal.SIGINT](signal.SIGINT, None)

    monkeypatch.setattr("uvicorn.Server.run", run)
    models = {"center": sod_jax.load("center")}
    running.serve(models.copy, host="localhost", port=0, token=None, is_open=False, limits=Limits())
    ready, finishing = announced
    assert ready.keys() == {signal.SIGINT, signal.SIGTERM}
    assert finishing[signal.SIGINT] == signal.SIG_DFL


def test_a_second_interrupt_stops_at_once_and_quietly():
    with serving("--model=center") as (process, client), start_upload(client):
        client.get("/health")  # by its answer, the upload has begun
        process.send_signal(signal.SIGINT)
        assert "finishing the requests" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stdout.read()) == (-signal.SIGINT, "")


def test_the_page_in_a_browser(client):
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    name, address = "<img src=x onerror=alert(1)>.jpg", str(client.base_url)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, events = browser.new_page(viewport={"width": 360, "height": 740}), []
        page.on("request", lambda request: events.append(request.url.removeprefix("blob:")))
        page.on("dialog", lambda _: events.append("dialog"))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("filechooser", lambda _: None)  # listening starts late otherwise
        page.goto(address)
        status, result = page.locator(".status").first, page.locator(".after").first

        page.keyboard.press("Tab")
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Enter")
        photo = {
            "name": name,
            "mimeType": "image/jpeg",
            "buffer": (EXAMPLES / "coffee.jpg").read_bytes(),
        }
        chooser.value.set_files(
            [photo, {"name": "bad.png", "mimeType": "image/png", "buffer": b"x"}]
        )
        expect(status).to_contain_text(f"{name}: hpca,")
        page.get_by_label("Beside it").select_option("<i>")
        expect(page.locator(".status").last).to_contain_text(": <i>,")
        page.locator("#background").select_option("black")
        # Either pane may finish first, and a link has no role until it is shown.
        link = page.locator("figure").first.get_by_role("link", name="Download")
        with page.expect_download() as download:
            link.press("Enter")
        expected = post(client, photo["buffer"], background="black").content
        assert Path(download.value.path()).read_bytes() == expected

        page.locator("#split").press("End")
        expect(result).to_have_css("clip-path", "inset(0px 0px 0px 100%)")
        assert result.bounding_box()["width"] < 360
        page.get_by_label("Zoom to 100%").press("Space")
        assert result.bounding_box()["width"] == 600
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        page.get_by_role("button", name="bad.png").press("Enter")
        expect(status).to_contain_text("bad.png: the photo is not an image")
        expect(result).to_be_hidden()
        for unshown in (save(PHOTO, "a.heic"), save(PHOTO, "turned.webp", exif=exif(6))):
            page.locator("#files").set_input_files(unshown)
            expect(status).to_contain_text(f"{unshown}: hpca,")
            expect(result).to_have_css("clip-path", "none")
        page.get_by_role("button", name="An example: a cup").click()
        expect(status).to_contain_text("coffee.jpg: hpca,")
        expect(page.locator(".before").first).to_be_visible()
        for kind in ("paste", "drop"):
            page.evaluate(
                """kind => { const data = new DataTransfer(); data.items.add(new File(["x"], kind));
                document.dispatchEvent(kind == "drop" ? new DragEvent(kind, {dataTransfer: data})
                  : new ClipboardEvent(kind, {clipboardData: data})); }""",
                kind,
            )
            expect(status).to_contain_text(f"{kind}: the photo is not")
        assert [event for event in events if not event.startswith((address, "data:"))] == []
