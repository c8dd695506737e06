"""Saving figures to paths that the user names, without replacing a file that another program wrote."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from mnist_torch.errors import UserError
from mnist_torch.utils.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

SIGNATURE = "mnist_torch figure"
SIGNATURE_METADATA_KEYS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
FIGURE_SUFFIXES = tuple(SIGNATURE_METADATA_KEYS)
HEADER_BYTE_COUNT = 1024  # the metadata of a PNG or an SVG is within them; that of a PDF is at its end
# A LaTeX document that includes a figure also includes the figure's metadata, but has another binary comment.
MATPLOTLIB_PDF_COMMENT = b"%\xac\xdc \xab\xba"


def is_signed_figure(path: Path) -> bool:
    """Return whether `save_figure` wrote the file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(HEADER_BYTE_COUNT)
    if path.suffix.lower() == ".pdf":
        return MATPLOTLIB_PDF_COMMENT in header and f"/Creator ({SIGNATURE})".encode() in path.read_bytes()
    return SIGNATURE.encode() in header


def check_replaceable(path: Path, option: str, is_own_file: bool) -> None:
    """Raise `UserError` if `path` exists, unless `is_own_file`. `option` is the flag that named the path."""
    if path.exists() and not is_own_file:
        raise UserError(
            f"{option}: expected a new file or an earlier output of this option, got the existing {path}. "
            "Choose another path, or delete that file."
        )


def save_figure(figure: "Figure | Image", path: Path) -> None:
    """Save a figure with `SIGNATURE` in its metadata, and create its directory.

    Args:
        figure: A matplotlib figure, or a Pillow image, which is saved as a PNG.
        path: The file, whose suffix is one of `FIGURE_SUFFIXES`.

    Raises:
        UserError: If the file cannot be written.
    """
    from PIL import Image, PngImagePlugin

    suffix, content = path.suffix.lower(), io.BytesIO()
    if isinstance(figure, Image.Image):
        metadata = PngImagePlugin.PngInfo()
        metadata.add_text(SIGNATURE_METADATA_KEYS[".png"], SIGNATURE)
        figure.save(content, "PNG", pnginfo=metadata)
    else:
        figure.savefig(content, format=suffix[1:], metadata={SIGNATURE_METADATA_KEYS[suffix]: SIGNATURE})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path.resolve(), content.getvalue())  # a symbolic link stays one
