"""The commands of `agentlab trial`, in the order of a trial's life."""

from agentlab.cli.options import group
from agentlab.cli.trials import judging, reporting, working

app = group(
    "Be the agent yourself, or let a coding assistant be.", "agentlab trial start plain-rollback"
)

app.command()(working.start)
app.command()(working.inspect)
app.command()(working.promote)
app.command()(working.diff)
app.command()(judging.verify)
app.command("next")(judging.go_on)
app.command()(judging.reset)
app.command()(reporting.report)
app.command()(judging.clean)
