"""Starting the service: the address, the token, the models' first run, and the server."""

import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import Callable, Mapping
from types import FrameType

import numpy as np
import uvicorn
from PIL import Image
from starlette.formparsers import MultiPartParser

from sod_jax.errors import SodError
from sod_jax.matting.edges import refine_edges
from sod_jax.models.predictor import Predictor
from sod_jax.models.streaming import Finding
from sod_jax.rendering.style import Style
from sod_jax.serving.access import Gate
from sod_jax.serving.app import create_app
from sod_jax.serving.limits import Limits

logger = logging.getLogger(__name__)

_LOCAL_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})


def serve(
    load_models: Callable[[], Mapping[str, Predictor]],
    *,
    host: str,
    port: int,
    token: str | None,
    is_open: bool,
    limits: Limits,
) -> None:
    """Answer until SIGTERM or Ctrl-C, and then finish the requests in flight.

    Args:
        load_models: gives them by name. It is called once the address is known to be free.
        host: the address to listen on.
        port: its port; 0 takes any that is free.
        token: what clients must send, if anything.
        is_open: the user's permission to answer other machines without a token.
        limits: on each request, and on their number.
    """
    is_local = host.lower() == "localhost" or _is_loopback(host)
    if not (is_local or token or is_open):
        raise SodError(
            f"other machines can reach {host or 'every address'}; "
            "set SOD_TOKEN to a secret, or pass --no-token to let anyone in"
        )
    with _listen(host, port) as listener:
        models = load_models()
        for model in models.values():
            warm_up(model)
        MultiPartParser.spool_max_size = sys.maxsize  # so that no upload touches the disk
        names = _LOCAL_NAMES | {host.lower()} if is_local else None
        app = Gate(create_app(models, limits), limits, names, token)
        server = _Server(uvicorn.Config(app, log_level="warning", ws="none", lifespan="off"))
        # Uvicorn raises the signal again when it is done, and a clean stop would then fail.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        shown = f"[{host}]" if ":" in host else host
        logger.info(
            "serving %s at http://%s:%d/", ", ".join(models), shown, listener.getsockname()[1]
        )
        server.run([listener])


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        if self.server_state.tasks:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            logger.info("finishing the requests in flight; Ctrl-C now stops at once")


def warm_up(model: Predictor) -> None:
    """Compile what the usual qualities run."""
    photo, fine = Image.new("RGB", (64, 64)), model.at("fine")
    for count in {1, model.images_in_a_batch()}:
        model.answer(np.stack([model.prepare(photo)] * count))
    alpha = refine_edges(fine.refiner, photo, np.tri(64, dtype=np.float32))
    fine.render(photo, Finding(alpha), Style("cutout"))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise SodError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
