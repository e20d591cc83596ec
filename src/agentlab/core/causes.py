"""The causes that an answer about a recording may give, and the true cause of a fault."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agentlab.core.models import Table

CauseKind = Literal[
    "none",
    "database_down",
    "database_unresponsive",
    "network_partition",
    "connections_exhausted",
    "lock_contention",
    "credentials_rejected",
    "permission_denied",
    "schema_mismatch",
    "database_read_only",
    "missing_configuration",
    "wrong_upstream",
    "slow_dependency",
    "file_descriptors_exhausted",
    "disk_full",
    "out_of_memory",
    "certificate_invalid",
    "other",
    "unknown",
]

MEANINGS: dict[CauseKind, str] = {
    "none": "no request that counts failed",
    "database_down": "the database was not running",
    "database_unresponsive": "the database was there but answered nothing",
    "network_partition": "the network between two services was cut",
    "connections_exhausted": "the database had no connection left to give",
    "lock_contention": "queries waited for a lock that another session held",
    "credentials_rejected": "a service's password or key was refused",
    "permission_denied": "a service signed in but lacked a privilege",
    "schema_mismatch": "the database's tables did not match the code",
    "database_read_only": "the database refused writes",
    "missing_configuration": "a service could not start without a setting",
    "wrong_upstream": "a proxy sent requests to an address where its service was not",
    "slow_dependency": "something that a service calls answered, but too late",
    "file_descriptors_exhausted": "a process could open no more files or sockets",
    "disk_full": "a disk had no space left",
    "out_of_memory": "a process ran out of memory",
    "certificate_invalid": "a TLS certificate was refused",
    "other": "the records show a cause that is not listed",
    "unknown": "the records do not tell",
}


class Cause(Table):
    """The true cause of a recorded fault.

    A log line shows it if it holds one of `shown_by`, in any letter case. `also` lists the answers
    that the evidence cannot tell from `kind`.
    """

    kind: CauseKind
    also: tuple[CauseKind, ...] = ()
    shown_by: tuple[Annotated[str, Field(pattern=r"\S")], ...] = ()

    @model_validator(mode="after")
    def _can_be_shown(self) -> Self:
        if (self.kind == "none") == bool(self.shown_by):
            raise ValueError("every cause but `none` needs `shown_by`, and `none` takes none")
        return self

    def is_shown_by(self, message: str) -> bool:
        return any(text.casefold() in message.casefold() for text in self.shown_by)
