"""Images as every provider takes them. One that a server refuses would fail each later request too."""

import base64
import io
import warnings

from pleat_tools.support import files
from pleat_tools.support.values import Image, ToolError

LONGEST_SIDE = 2000  # pixels; Anthropic's limit where a request has many images
LARGEST = 3_750_000  # bytes, which base64 makes the 5 MB that providers take
_FORMATS = ["PNG", "JPEG", "GIF", "WEBP"]


def fit_image(data: bytes) -> Image:
    """Return an image that providers take: as it is, or scaled down if it is too large."""
    import PIL.Image

    if not (media_type := files.detect_image_type(data)):
        raise ToolError("That is no PNG, JPEG, GIF or WebP.")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as image,
        ):
            if max(image.size) > LONGEST_SIDE or len(data) > LARGEST:
                image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                smaller = io.BytesIO()
                image.convert("RGB").save(smaller, "JPEG", quality=88)
                data, media_type = smaller.getvalue(), "image/jpeg"
            else:
                image.load()  # Only this shows that a file was cut short.
    except PIL.Image.DecompressionBombError as error:
        raise ToolError("The image is too large, and cannot be scaled down.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise ToolError("The image is damaged or incomplete.") from error
    return Image(media_type=media_type, data=base64.b64encode(data).decode())


def describe_size(data: bytes) -> str:
    """Return the size of an image that `fit_image` has taken, such as "800×600 pixels"."""
    import PIL.Image

    with warnings.catch_warnings(action="ignore"), PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as image:
        return f"{image.width}×{image.height} pixels"
