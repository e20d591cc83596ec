"""Read the text files that people write, and replace files atomically."""

import codecs
import os
import re
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import webencodings
from pydantic import BaseModel, ValidationError

from agentlab.core.errors import BadInput, HarnessFault, is_out_of_room
from agentlab.core.models import explain

MAX_TEXT_BYTES = 1 << 20

_CHUNK_BYTES = 1 << 18
_LENIENT = "agentlab.lenient"
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")
_WINDOWS_1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)
}

M = TypeVar("M", bound=BaseModel)
Reader = Callable[[Path], str]
Content = bytes | Iterable[bytes]


def read_text(path: Path, *, limit: int = MAX_TEXT_BYTES) -> str:
    """Read a text file as `decode_text` does. Raise BadInput if it is not readable text."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise _unreadable(path, error) from None
    if "\0" in (text := decode_text(raw, path, limit=limit)):
        raise BadInput(
            "unreadable_file",
            f"{path} holds NUL characters, as UTF-16 without a byte order mark and UTF-32 do.",
            "Save it as UTF-8.",
        )
    return text


def read_in_chunks(path: Path) -> Iterator[str]:
    """Read a text file of any size. Raise UnicodeDecodeError on coming to bytes that are not."""
    try:
        with path.open("rb") as file:
            chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
            yield from webencodings.iter_decode(chunks, "utf-8", "strict")[0]
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> BadInput:
    return BadInput("unreadable_file", f"Cannot read {path}: {error.strerror}.", "Check the path.")


def decode_text(raw: bytes, path: Path | str, *, limit: int) -> str:
    """Decode UTF-8, or the UTF-16 that a byte order mark names, with plain newlines."""
    if len(raw) > limit:
        raise BadInput(
            "file_too_large",
            f"{path} is larger than the limit of {limit >> 20} MiB.",
            "Check that it is the right file.",
        )
    try:
        text: str = webencodings.decode(raw, "utf-8", "strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(
            "unreadable_file", f"{path} is not UTF-8 text (line {line}).", "Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_leniently(chunks: Iterable[bytes]) -> Iterator[str]:
    """Decode UTF-8, or the UTF-16 that a byte order mark names, without ever failing.

    Each byte that is not UTF-8 becomes a lone surrogate, for `as_windows_1252` to replace.
    """
    texts: Iterator[str] = webencodings.iter_decode(chunks, "utf-8", _LENIENT)[0]
    return texts


def as_windows_1252(text: str) -> str:
    """Read the bytes that were not UTF-8 as Windows-1252, which Excel and older programs write."""
    return _NOT_UTF8.sub(lambda found: found[0].translate(_WINDOWS_1252), text)


def _keep_bad_bytes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    bad = error.object[error.start : error.end]
    return as_text(bad) if error.encoding == "utf-8" else "\N{REPLACEMENT CHARACTER}", error.end


codecs.register_error(_LENIENT, _keep_bad_bytes)


def as_text(content: bytes) -> str:
    """Turn any bytes into a string that JSON can carry. `as_bytes` reverses it."""
    return content.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # No file decodes to this, but it must hash to show as a mismatch.
        return text.encode(errors="surrogatepass")


def toml_files(folder: Path) -> list[Path]:
    """List the TOML files at any depth, in order, whatever the letter case of their suffix."""
    return sorted(folder.rglob("*.[tT][oO][mM][lL]"))


def file_named(folder: Path, name: str) -> Path:
    """Return `folder / name` or, if only that exists, the same name in another letter case."""
    exact = folder / name
    if os.path.lexists(exact):
        return exact
    return min(
        (each for each in folder.glob("*") if each.name.lower() == name.lower()), default=exact
    )


def read_toml(path: Path, model: type[M], *, code: str, read: Reader = read_text) -> M:
    return parse_toml(read(path), path, model, code=code)


def parse_toml(text: str, path: Path | str, model: type[M], *, code: str) -> M:
    try:
        return model.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(code, f"{path} is not valid TOML: {error}.", "Correct that line.") from None
    except ValidationError as error:
        raise BadInput(code, f"{path}: {explain(error)}.", "Correct the file.") from None


def replace_file(path: Path, content: Content, *, mode: int = 0o644) -> None:
    """Replace a file atomically: after a crash it holds its old bytes or all of the new ones."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            os.fchmod(handle, mode)
            file.writelines(_pieces(content))
            file.flush()
            os.fsync(handle)
        Path(temporary).replace(path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def write_output(path: Path, content: Content) -> None:
    """Write a file that the user asked for, which may also be a pipe or a device."""
    try:
        if path.is_char_device() or path.is_fifo():
            with path.open("wb") as file:
                file.writelines(_pieces(content))
        else:
            replace_file(path.resolve(), content)
    except OSError as error:
        if is_out_of_room(error):
            raise HarnessFault(
                "disk_full",
                f"Cannot write {path}: its disk is full.",
                "Make room on it, or choose another path.",
            ) from None
        raise _unwritable(path, error.strerror) from None


def _pieces(content: Content) -> Iterable[bytes]:
    return [content] if isinstance(content, bytes) else content


def check_output(path: Path) -> None:
    """Refuse an unwritable path before the work whose result it is to hold."""
    folder = path.resolve().parent
    if path.is_dir():
        raise _unwritable(path, "It is a folder")
    if not (path.is_char_device() or path.is_fifo() or os.access(folder, os.W_OK | os.X_OK)):
        raise _unwritable(path, "Its folder is missing or read-only")


def _unwritable(path: Path, reason: str | None) -> BadInput:
    return BadInput("unwritable_file", f"Cannot write {path}: {reason}.", "Choose another path.")
