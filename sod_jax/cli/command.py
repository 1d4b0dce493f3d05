"""What every command does around its own work."""

import atexit
import gc
import logging
import sys
import warnings
from typing import Any

import click

from sod_jax.errors import SodError, first_line


class Command(click.Command):
    """Prints the package's log, and ends a failure with one line in place of a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        logger, handler = logging.getLogger("sod_jax"), logging.StreamHandler()
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        warnings.filterwarnings("ignore", module="PIL")  # the reader reports what matters
        for name in ("absl", "asyncio"):  # Orbax logs, at length, each failure that it also raises
            logging.getLogger(name).addFilter(lambda record: not record.exc_info)
        sys.unraisablehook = _ignore_late_callbacks
        atexit.register(gc.freeze)  # collecting garbage on the way out takes a fifth of a second
        try:
            return super().invoke(ctx)
        except MemoryError as error:
            raise click.ClickException("out of memory: use a smaller batch or size") from error
        except (SodError, OSError) as error:
            failure = click.ClickException(
                first_line(error) if isinstance(error, OSError) else str(error)
            )
            failure.exit_code = getattr(error, "exit_code", 1)  # type: ignore[misc]
            raise failure from error
        finally:
            logger.removeHandler(handler)
            logger.propagate = True


def _ignore_late_callbacks(failure: Any) -> None:
    """After a failed save or read, Orbax's other requests report that their loop has closed."""
    if str(failure.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(failure)
