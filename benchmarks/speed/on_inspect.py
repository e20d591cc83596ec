"""The episode on Inspect AI, to run with the Python of its own environment.

    python -m benchmarks.speed.on_inspect URL EPISODES CONCURRENCY LOG_FOLDER

Its tool is a function in the same process that returns ready-made text, and its display is off.
"""

import json
import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool

from benchmarks.speed.episode import CAUSE, INSTRUCTIONS, PAGES, TASK, TOOL, mark, records

_PAGES = {
    mark(page): json.dumps({"logs": list(records(page))}, separators=(",", ":"))
    for page in range(PAGES)
}


@tool(name=TOOL)
def logs():
    async def execute(messageContains: str) -> str:
        """Read the log lines that the shop wrote.

        Args:
            messageContains: Only lines that hold this text.
        """
        return _PAGES[messageContains]

    return execute


def main(url, episodes, concurrency, folder):
    [log] = eval(
        Task(
            dataset=[Sample(TASK, target=CAUSE) for _ in range(int(episodes))],
            solver=[system_message(INSTRUCTIONS), use_tools(logs()), generate()],
            scorer=includes(),
        ),
        model="openai/scripted",
        model_base_url=url,
        model_args={"api_key": "unused", "responses_api": False},
        max_connections=int(concurrency),
        max_samples=int(concurrency),
        max_tool_output=1 << 20,
        log_dir=folder,
        display="none",
    )
    assert log.status == "success", log.error
    assert log.results.completed_samples == int(episodes)
    assert log.results.scores[0].metrics["accuracy"].value == 1


if __name__ == "__main__":
    main(*sys.argv[1:])
