"""Find the folders from which a Python program imports its own code, without running it."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from agentlab.core.settings import PACKAGE
from agentlab.process.environment import expand, search_path
from agentlab.process.file_trees import repository_of
from agentlab.process.installed import start_of

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_CONSOLE_SCRIPT = re.compile(r"^\s*from ([\w.]+) import ", re.MULTILINE)


@dataclass(frozen=True)
class ImportPaths:
    linked: Sequence[Path] = ()
    """Folders that an editable install or PYTHONPATH makes importable."""
    usual: Sequence[Path] = ()
    """Each enclosing project and its `src`, for an environment that the lab cannot find."""
    site_packages: Sequence[Path] = ()
    entry_modules: Sequence[str] = ()
    """The modules behind the console scripts that the command names."""

    @property
    def roots(self) -> list[Path]:
        return list(dict.fromkeys([*self.linked, *self.usual]))


def import_paths(words: Sequence[str], folder: Path, python_path: str = "") -> ImportPaths:
    """Find the import folders of a command that runs in `folder`.

    Code outside its repository is a dependency, and is left out.
    """
    top, command = repository_of(folder), expand(words)
    enclosing = [each for each in (folder, *folder.parents) if each.is_relative_to(top or "/")]
    environments = _environments(command[0], folder, enclosing)
    sites = [site for each in environments for site in each.glob("lib/python3*/*-packages")]
    given = [folder / each for each in python_path.split(os.pathsep) if each]
    linked = [*given, *(path for site in sites for path in _editable(site))]
    projects = [each for each in enclosing if any(_exists(each / n) for n in _PROJECT_FILES)]

    def own(paths: Sequence[Path]) -> list[Path]:
        real = dict.fromkeys(Path(os.path.realpath(path)) for path in paths)
        return [
            path
            for path in real
            if path.is_relative_to(top or "/")
            and path != PACKAGE.parent
            and not any(path.is_relative_to(site.resolve()) for site in sites)
        ]

    return ImportPaths(
        linked=own(linked),
        usual=own([root for each in projects for root in (each / "src", each)]),
        site_packages=sites,
        entry_modules=list(_entry_modules(command, environments)),
    )


def _exists(path: Path) -> bool:
    return os.path.lexists(path)


def _environments(program: str, folder: Path, enclosing: Sequence[Path]) -> list[Path]:
    """Return the program's environment or, for a wrapper such as `uv run`, the likely ones."""
    found = shutil.which(folder / program if "/" in program else program, path=search_path())
    prefix = Path(os.path.normpath(found)).parent.parent if found else None
    if prefix and (_exists(prefix / "pyvenv.cfg") or found == sys.executable):
        return [prefix]
    python = shutil.which("python3", path=search_path())
    nearby = [each / name for each in enclosing for name in (".venv", "venv")]
    likely = [*nearby, prefix, Path(python).parent.parent if python else None]
    return list(dict.fromkeys([*filter(None, likely), Path("~/.local").expanduser()]))


def _editable(site: Path) -> Iterator[Path]:
    """List the folders that editable installs add to a site-packages folder.

    A `.pth` file lists folders. An install that uses an import hook records only its project.
    """
    listed = []
    for file in site.glob("*.pth"):
        with suppress(OSError, ValueError):
            lines = map(str.strip, file.read_text().splitlines())
            listed += [site / each for each in lines if each and os.path.isdir(site / each)]  # noqa: PTH112
    yield from listed
    for file in site.glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError):
            record = json.loads(file.read_bytes())
            project = Path(unquote(urlsplit(record["url"]).path))
            if record["dir_info"]["editable"] and not any(
                p.is_relative_to(project) for p in listed
            ):
                yield from (project / "src", project)


def _entry_modules(command: Sequence[str], environments: Sequence[Path]) -> Iterator[str]:
    for word in command:
        for environment in environments:
            script = environment / "bin" / os.path.basename(word)  # noqa: PTH119
            if os.path.isfile(script) and (text := start_of(script)).startswith("#!"):  # noqa: PTH113
                yield from _CONSOLE_SCRIPT.findall(text)
