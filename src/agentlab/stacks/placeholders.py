"""The `${...}` names through which a stack file reaches ports, secrets and programs."""

from collections.abc import Iterable, Mapping
from string import Template

from agentlab.contracts.canonical import sha256


class _Template(Template):
    # Only the braced form is a placeholder, so a shell command keeps its `$1` and `$HOME`.
    idpattern = r"(?!)"
    braceidpattern = r"[^{}]+"


def names_in(templates: Iterable[str]) -> set[str]:
    return {name for text in templates for name in _Template(text).get_identifiers()}


def fill(template: str, values: Mapping[str, str]) -> str:
    return _Template(template).safe_substitute(values)


def values_of(ports: Mapping[str, int], secrets: Mapping[str, str]) -> dict[str, str]:
    return {
        **{f"port.{name}": str(port) for name, port in ports.items()},
        **{f"secret.{name}": secret for name, secret in secrets.items()},
        **{f"sha256.{name}": sha256(secret.encode()) for name, secret in secrets.items()},
    }


def check_placeholders(
    templates: Iterable[str], services: Iterable[str], secrets: Iterable[str], *others: str
) -> None:
    declared = values_of(dict.fromkeys(services, 0), dict.fromkeys(secrets, ""))
    known = ["here", "python", *others, *declared]
    if unknown := names_in(templates).difference(known):
        name = f"${{{min(unknown)}}}"
        raise ValueError(
            f"{name} is not one of the placeholders {', '.join(known)}. "
            f"Write ${name} to leave it to a shell"
        )
