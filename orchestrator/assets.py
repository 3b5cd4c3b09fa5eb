"""Where `images/` and `seccomp/` are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE if (PACKAGE / "images").is_dir() else PACKAGE.parent

IMAGES = _ROOT / "images"
SECCOMP = _ROOT / "seccomp"


def recipe(image: str) -> list[Path]:
    """The files that go into one of the images: its own, and those that all share."""
    return [
        path for folder in (IMAGES, IMAGES / image) for path in sorted(folder.iterdir()) if path.is_file()
    ]
