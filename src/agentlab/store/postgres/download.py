"""A program that installs conda-forge's PostgreSQL: `download.py VERSIONS FOLDER`.

It prints the name of the install that it made in FOLDER. As a process of its own, it keeps
rattler's threads and event loop out of the caller's, and stops when that is interrupted.
"""

import asyncio
import shutil
import sys
from pathlib import Path

import rattler


async def install(versions: str, folder: Path, cache: Path) -> Path:
    client = rattler.Client(timeout=300)
    records = await rattler.solve(
        ["conda-forge"],
        [f"postgresql {versions}"],
        gateway=rattler.Gateway(cache_dir=cache / "index", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    server = next(record for record in records if record.name.normalized == "postgresql")
    prefix = folder / f"postgresql-{str(server.version).partition('.')[0]}"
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


def main(versions: str, folder: Path) -> None:
    cache = folder / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    try:
        print(asyncio.run(install(versions, folder, cache)).name, flush=True)
    except Exception as error:  # rattler's errors share no base class
        sys.exit(str(error))
    finally:
        shutil.rmtree(cache, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
