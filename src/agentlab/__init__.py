"""Agent Lab: did this change make my agent better when things break, and can I prove it?"""

# Every command and every Python agent imports this package, so it loads nothing, not even `typing`.
TYPE_CHECKING = False

__all__ = [
    "BadInput",
    "ExperimentReport",
    "ExplorationReport",
    "HarnessFault",
    "LabError",
    "RunReport",
    "Stopped",
    "Tampered",
    "compare",
    "explore",
    "run",
]

if TYPE_CHECKING:
    from agentlab.api import compare, explore, run
    from agentlab.core.errors import BadInput, HarnessFault, LabError, Stopped, Tampered
    from agentlab.experiments.report import ExperimentReport
    from agentlab.exploration.report import ExplorationReport
    from agentlab.reports.run import RunReport
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'agentlab' has no attribute {name!r}")
        from agentlab import api

        return getattr(api, name)
