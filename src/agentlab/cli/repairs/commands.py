"""The commands of `agentlab repair`, in the order of a repair's life."""

from agentlab.cli.options import group
from agentlab.cli.repairs import deciding, keeping, trying

app = group("Take a failed run to a change that has earned its promotion.", "agentlab repair list")

for command in (
    keeping.capture,
    keeping.triage,
    trying.propose,
    trying.validate,
    deciding.accept,
    deciding.promote,
    deciding.rollback,
    keeping.reject,
    keeping.supersede,
    keeping.stale,
    keeping.reopen,
    keeping.show,
    deciding.verify,
    deciding.receipt,
):
    app.command()(command)
app.command("list")(keeping.list_all)
