"""Fetch conda-forge's PostgreSQL and the libraries that it needs."""

import asyncio
import shutil
from pathlib import Path

import rattler

from agentlab.contracts.errors import HarnessFault


def download(versions: str, installs: Path, cache: Path) -> Path:
    """Install the newest of `versions` in a fresh folder under `installs`, and return that."""
    try:
        return asyncio.run(_download(versions, installs, cache))
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise HarnessFault(
            "database_unavailable",
            f"PostgreSQL {versions} could not be downloaded from conda-forge: {cause}.",
            "Check the network and try again, install PostgreSQL with your package manager, "
            "or set AGENTLAB_DATABASE_URL.",
        ) from error


async def _download(versions: str, installs: Path, cache: Path) -> Path:
    client = rattler.Client(timeout=300)
    records = await rattler.solve(
        ["conda-forge"],
        [f"postgresql {versions}"],
        gateway=rattler.Gateway(cache_dir=cache / "index", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    server = next(record for record in records if record.name.normalized == "postgresql")
    prefix = installs / f"postgresql-{str(server.version).partition('.')[0]}"
    shutil.rmtree(prefix, ignore_errors=True)
    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        client=client,
        execute_link_scripts=False,
        show_progress=False,
    )
    return prefix
