"""An image file as upright RGB pixels."""

import contextlib
import io
import os
from typing import IO, TYPE_CHECKING, Any

from executorch_aoti._errors import InputError
from executorch_aoti._running import extras

if TYPE_CHECKING:
    from PIL import Image

Source = str | os.PathLike[str] | IO[bytes] | bytes

_NEEDS_A_PROGRAM = "EPS"  # Pillow would hand such a file to Ghostscript.
_CONVERT = "Give a whole JPEG, PNG or WebP file"


def read(source: "Source | Image.Image") -> "Image.Image":
    """Turned as its EXIF data says. Transparency is dropped, as transformers drops it."""
    extras.require("an image", "pillow")
    from PIL import Image, ImageOps, UnidentifiedImageError

    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    try:
        with _opened(source) as image:
            if not image.width * image.height:
                raise InputError(f"{name} has no pixels. {_CONVERT}")
            if image.width * image.height > (Image.MAX_IMAGE_PIXELS or float("inf")):
                raise Image.DecompressionBombError
            return ImageOps.exif_transpose(image).convert("RGB")
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        most = Image.MAX_IMAGE_PIXELS
        raise InputError(f"{name} has more than {most:,} pixels. Scale it down") from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is in no format of images that is known. {_CONVERT}") from None
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file.
        if cause := getattr(error, "strerror", None):
            fix = "Download it first" if "://" in name else "Check the path"
            raise InputError(f"{name:.200} cannot be read: {cause}. {fix}") from None
        raise InputError(f"{name} is damaged: {error}. {_CONVERT}") from None


def _opened(source: Any) -> "contextlib.AbstractContextManager[Image.Image]":
    from PIL import Image

    if isinstance(source, Image.Image):
        return contextlib.nullcontext(source)
    if isinstance(source, bytes | bytearray):
        source = io.BytesIO(source)
    is_binary = hasattr(source, "read") and not isinstance(source, io.TextIOBase)
    if not (is_binary or isinstance(source, str | os.PathLike)):
        raise InputError(
            f"a {type(source).__name__} is no image. Give a path, a binary file, bytes or an image "
            "of Pillow's"
        )
    Image.init()
    return Image.open(source, formats=[each for each in Image.ID if each != _NEEDS_A_PROGRAM])
