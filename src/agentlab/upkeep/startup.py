"""Open the lab for a command or an API call, settling whatever a killed one left unfinished."""

from collections.abc import Callable

from agentlab.core.settings import load_settings
from agentlab.runner.recovery import any_swap_unsettled, open_lab
from agentlab.store.lab import Lab


def open_configured_lab(progress: Callable[[str], None]) -> Lab:
    """Open the lab that the settings name, and recover dead workers' jobs and cut-off swaps."""
    lab = open_lab(load_settings(), progress)
    with lab.database.reading() as connection:
        interrupted = any_swap_unsettled(connection)
    if interrupted:  # This is rare, so other commands do not pay to import the repairs.
        from agentlab.repairs.promotion import settle_swaps

        for repair in settle_swaps(lab):
            progress(
                f"A swap by repair {repair.id[:8]} was cut off. By its file, it is {repair.state}"
            )
    return lab
