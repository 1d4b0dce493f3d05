"""What the service accepts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    megabytes: float = 32  # of one request
    megapixels: float = 51  # of one picture; a "50-megapixel" phone's has a little over 50
    queue: int = 32  # requests that are being received, are waiting or are running
    upload_seconds: float = 60  # so that a stalled client gives up its place
