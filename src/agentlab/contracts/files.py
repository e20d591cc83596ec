"""Reading the text files that people write, and replacing files without a half-written moment."""

import codecs
import os
import tempfile
import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import explain

MAX_TEXT_BYTES = 1 << 20

M = TypeVar("M", bound=BaseModel)


def read_text(path: Path, *, limit: int = MAX_TEXT_BYTES) -> str:
    """The file's text with plain newlines, whichever way an editor marked its encoding."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise BadInput(
            "unreadable_file", f"Cannot read {path}: {error.strerror}.", "Check the path."
        ) from None
    if len(raw) > limit:
        raise BadInput(
            "too_large",
            f"{path} is larger than the limit of {limit >> 20} MiB.",
            "Check that it is the right file.",
        )
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(
            "unreadable_file", f"{path} is not UTF-8 text (line {line}).", "Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, model: type[M], *, code: str) -> M:
    try:
        return model.model_validate(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(code, f"{path} is not valid TOML: {error}.", "Correct that line.") from None
    except ValidationError as error:
        raise BadInput(code, f"{path}: {explain(error)}.", "Correct the file.") from None


def replace_file(path: Path, content: bytes, *, mode: int = 0o644) -> None:
    """After a crash the path holds its old bytes or the new ones, never a part."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            os.fchmod(handle, mode)
            file.write(content)
            file.flush()
            os.fsync(handle)
        Path(temporary).replace(path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
