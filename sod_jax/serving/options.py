"""The query of `POST /predict`, which is also its OpenAPI description."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a mistyped option must not pass unnoticed

    format: Literal["map", "mask", "cutout", "overlay"] | None = Field(
        None,
        description="By default map; cutout with background, crop or clear_backdrop; "
        "mask with threshold.",
    )
    quality: Literal["fast", "plain", "fine", "best"] | None = Field(
        None, description="By default as for `sod predict`: fine for a cutout, and plain for a map."
    )
    background: str | None = Field(
        None, description="A colour such as white or 00b140, or blur. Never a path or a URL."
    )
    model: str | None = Field(None, description="One of `GET /models`; by default the first.")
    crop: bool = Field(False, description="Keep only the subject's box.")
    threshold: float | None = Field(None, description="Make the edge hard, at this share of alpha.")
    clear_backdrop: bool = Field(
        False, description="Also clear enclosed areas that match a plain backdrop."
    )
    empty_check: bool = Field(
        True, description="Whether a fine result is cleared if its scene seems to have no subject."
    )
    file_type: Literal["png", "webp", "jpeg"] = Field("png", description="Of the answer.")
