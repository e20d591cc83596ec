"""Real runs of a tapped program, whose model calls the test makes with the client of its choice."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from agentlab.catalogue.agents import find_agent
from tests.support.commands import PATIENCE, eventually
from tests.support.investigators import right_answer
from tests.support.runs import run

KEY = "sk-test-0123456789abcdefghij"
PATHS = {
    "openai-chat": "/chat/completions",
    "openai-responses": "/responses",
    "anthropic": "/messages",
}
EXAMPLES = Path(__file__).parents[2] / "examples" / "agents"

# It tells the test what it was told, and exits when the test says so.
_PUPPET = """
echo "${OPENAI_BASE_URL:--} ${ANTHROPIC_BASE_URL:--} $AGENTLAB_URL $AGENTLAB_TOKEN" > "$1/new"
mv "$1/new" "$1/told"
read -r words < "$1/cue"
echo "$words"
"""


class Puppet:
    """`saved` is its run, once that has ended."""

    def __init__(self, told, cue, running, http):
        self.url, self.anthropic_url, self._lab, self._token = told.split()
        self.http = http
        self._cue, self._running = cue, running

    def ask(self, protocol="openai-chat", **body):
        return self.http.post(self.url + PATHS[protocol], json={"model": "scripted", **body})

    def tool(self, route, body=None, **query):
        return self.http.request(
            "GET" if body is None else "POST",
            f"{self._lab}/api/tools/{route}",
            params=query,
            json=body,
            headers={"Authorization": f"Bearer {self._token}"},
        )

    def right_answer(self):
        logs = self.tool("get-logs", deploymentId="B").json()["logs"]
        return right_answer([log["id"] for log in logs if log["level"] == "error"])

    def solve(self):
        self.tool("submit-answer", self.right_answer()).raise_for_status()

    def answer_that_it_does_not_know(self):
        answer = self.right_answer() | {"outcome": {"state": "unknown", "cause": "unknown"}}
        self.tool("submit-answer", answer).raise_for_status()

    def exit(self, printing=""):
        os.write(self._cue, f"{printing}\n".encode())

    @property
    def saved(self):
        return self._running.result(PATIENCE)

    @property
    def usage(self):
        return self.saved.result.usage

    @property
    def ending(self):
        error = self.saved.result.ending.error
        return self.saved.verdict, error and error.code

    def events(self, kind):
        return [event for event in self.saved.trace.events if isinstance(event, kind)]


@contextmanager
def puppet(lab, upstream, keys="", **options):
    """`keys` is more of its agent file, which has a [tap] if there is an `upstream`.

    It exits at the end of the block, if it still runs.
    """
    folder, stage = (Path(tempfile.mkdtemp(dir=Path.cwd())) for _ in range(2))
    (folder / "puppet.sh").write_text(_PUPPET)
    tap = f'[tap]\nupstream = "{upstream}"\nvariable = "OPENAI_BASE_URL"\n' if upstream else ""
    (folder / "agent.toml").write_text(
        f'name = "puppet"\ncommand = ["sh", "puppet.sh", "{stage}"]\n{keys}\n{tap}'
    )
    os.mkfifo(stage / "cue")
    cue = os.open(stage / "cue", os.O_RDWR)
    agent, headers = find_agent(str(folder / "agent.toml")), {"Authorization": f"Bearer {KEY}"}
    with (
        ThreadPoolExecutor(1) as pool,
        httpx2.Client(headers=headers, timeout=PATIENCE, trust_env=False, verify=False) as http,
    ):
        running = pool.submit(run, lab, agent=agent, **options)
        try:
            eventually(lambda: (stage / "told").exists() or running.done())
            yield Puppet((stage / "told").read_text(), cue, running, http)
        finally:
            os.write(cue, b"\n")
            with suppress(Exception):
                running.result(PATIENCE)
            os.close(cue)


def example(name, server, folder=None):
    """A copy of an example agent's folder, whose models are all the scripted one."""
    folder = Path(shutil.copytree(EXAMPLES / name, Path(folder or name).resolve()))
    for file in folder.glob("*.toml"):
        text = file.read_text().replace("https://api.openai.com/v1", server.url)
        assert server.url in text
        file.write_text(text.replace("[extract]\n", f'[extract]\nbase_url = "{server.url}"\n'))
    return folder
