"""`agentlab key`."""

from pathlib import Path
from typing import Annotated

import typer

from agentlab.cli.options import AsJson, group
from agentlab.terminal.output import present

app = group("Share this lab's public key, and trust others.", "agentlab key show > lab.pub")


@app.command()
def show(as_json: AsJson = False) -> None:
    """Print the public half of the key that seals runs.

    Example: agentlab key show > lab.pub
    """
    from agentlab.core.settings import load_settings
    from agentlab.store.keys import Keyring, key_id, public_line

    key = Keyring(load_settings()).signing_key.public_key()
    document = {"keyId": key_id(key), "publicKey": public_line(key)}
    present(as_json, document, [f"{public_line(key)} agentlab-{key_id(key)}"])


@app.command()
def trust(
    file: Annotated[Path, typer.Argument(metavar="PUBLIC_KEY_FILE")], as_json: AsJson = False
) -> None:
    """Accept seals made by another lab's key from now on.

    Example: agentlab key trust lab.pub
    """
    from agentlab.core.settings import load_settings
    from agentlab.store.keys import Keyring, key_id, read_public_key

    key = read_public_key(file)
    Keyring(load_settings()).trust(key)
    present(as_json, {"keyId": key_id(key)}, [f"Seals by key {key_id(key)} are now trusted."])
