"""Eight clients against a `sod serve` that this command starts on a free port of this machine."""

import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import click
import httpx
import numpy as np
import psutil
from PIL import Image

CLIENTS = 8


@contextmanager
def serving(*arguments: str) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    command = [sys.executable, "-m", "sod_jax", "serve", "--port=0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            address = next(x for line in server.stderr if (x := re.search(r"http://\S+", line)))[0]
            with httpx.Client(base_url=address, timeout=300, trust_env=False) as client:
                yield client, psutil.Process(server.pid)
        finally:
            server.terminate()
            print(server.communicate()[1], end="", file=sys.stderr)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=Path)
@click.argument("output_format")
def speed(folder: Path, output_format: str) -> None:
    """Seconds a photo."""
    photos = [path.read_bytes() for path in sorted(folder.iterdir())]
    with serving("--model=default") as (client, _), ThreadPoolExecutor(CLIENTS) as pool:

        def ask(photo: bytes) -> None:
            query = {"format": output_format}
            client.post("/predict", params=query, files={"file": photo}).raise_for_status()

        start = time.perf_counter()
        list(pool.map(ask, photos))
        print("seconds", (time.perf_counter() - start) / len(photos))


@main.command()
@click.argument("folder", type=Path)
@click.option("--count", default=2000)
@click.option("--model", "models", multiple=True, default=("default", "hpca"))
def soak(folder: Path, count: int, models: tuple[str, ...]) -> None:
    """Mixed requests, of which a tenth are broken, oversized or abandoned."""
    paths = sorted(folder.iterdir())
    Image.new("1", (9000, 9000)).save(huge := BytesIO(), "PNG")
    styles = [{}, {"format": "mask"}, {"crop": "true"}, {"background": "blur", "file_type": "jpeg"}]

    def ask(number: int) -> str:
        random, photo = np.random.default_rng(number), paths[number % len(paths)].read_bytes()
        query = {"model": random.choice(models), **styles[random.integers(len(styles))]}
        query["quality"] = random.choice(["fast", "plain", "fine"], p=[0.8, 0.1, 0.1])
        faults = [photo[: len(photo) // 2], random.bytes(999), huge.getvalue(), bytes(33_000_000)]
        fault = number // 10 % 6 if number % 10 == 0 else None
        content = faults[fault] if fault is not None and fault < 4 else photo
        request = client.build_request("POST", "/predict", params=query, files={"file": content})
        if fault in (4, 5):
            abandon(request, share=0.5 if fault == 4 else 1)
            return "abandoned"
        return str(client.send(request).status_code)

    with serving(*(f"--model={x}" for x in models)) as (client, server):
        answers: Counter[str] = Counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            for done, answer in enumerate(pool.map(ask, range(count)), 1):
                answers[answer] += 1
                if done % (count // 10) == 0:
                    print(
                        f"{done} requests: {server.memory_info().rss / 1e6:.0f} MB, {dict(answers)}"
                    )


def abandon(request: httpx.Request, share: float) -> None:
    """Send that share of a request's body, and hang up."""
    body, headers = request.read(), "".join(f"{k}: {v}\r\n" for k, v in request.headers.items())
    head = f"POST {request.url.raw_path.decode()} HTTP/1.1\r\n{headers}\r\n"
    with socket.create_connection((request.url.host, request.url.port or 80)) as connection:
        connection.sendall(head.encode() + body[: int(share * len(body))])
        time.sleep(0.02)


if __name__ == "__main__":
    main()
