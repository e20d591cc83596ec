"""`agentlab-worker`: run the jobs that the workbench queues."""

from agentlab.cli.boundary import execute
from agentlab.cli.options import Concurrency, command_group, the_lab
from agentlab.terminal.output import say

app = command_group("Run queued jobs.", "agentlab-worker --concurrency 8")


@app.command()
def work(concurrency: Concurrency = 4) -> None:
    """Run queued jobs until stopped. Ctrl+C cancels the running ones and saves what they have.

    Example: agentlab-worker --concurrency 8
    """
    from agentlab.cli.signals import stoppable
    from agentlab.runner.worker import work_forever

    lab = the_lab()
    say(f"Taking jobs, {concurrency} at a time (Ctrl+C stops it)")
    stoppable(lambda stop: work_forever(lab, concurrency=concurrency, stop=stop, say=say))


def main() -> None:
    execute(app, "agentlab-worker")
