"""`agentlab agent`."""

from typing import Annotated, Literal

import typer

from agentlab.cli.options import AsJson, BaseUrl, ModelOption, command_group
from agentlab.core.errors import BadInput
from agentlab.core.phrases import listed
from agentlab.terminal.output import columns, command, heading, present, status

app = command_group("List agents, and start your own.", "agentlab agent list")


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List the bundled agents and those in ./agents.

    Example: agentlab agent list
    """
    from agentlab.catalogue.agents import list_agents

    agents = [
        {**each.model_dump(exclude={"agent"}), "sha256": each.agent and each.agent.ref.sha256}
        for each in list_agents()
    ]
    rows = [
        [
            each["name"],
            each["kind"] or status("fail", "broken"),
            (each["sha256"] or "")[:12],
            each["problem"] or each["description"],
        ]
        for each in agents
    ]
    present(as_json, {"agents": agents}, columns([heading("AGENT", "KIND", "VERSION", ""), *rows]))


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    kind: Annotated[
        Literal["model", "command", "python", "browser"] | None,
        typer.Option(help="Default: model with --model, and otherwise command."),
    ] = None,
    model: ModelOption = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
) -> None:
    """Write a working agent into ./agents: a model with instructions to edit, a program or an app.

    Example: agentlab agent new careful --model ollama:qwen3
    """
    from agentlab.catalogue.starter import write_app, write_program, write_starter

    kind = kind or ("model" if model or base_url else "command")
    if kind == "model":
        if model is None:
            raise BadInput("usage", "A model agent needs a model.", "Add --model provider:model.")
        paths, case, suite = write_starter(name, model, base_url), "stale-rollback", "quick"
    elif model or base_url:
        raise BadInput("usage", f"A {kind} agent brings its own model.", "Leave --model out.")
    elif kind == "browser":
        paths, case, suite = write_app(name), "orders-summary", "workspace"
    else:
        paths, case, suite = write_program(name, kind), "missing-config", "startup"
    files = list(map(str, paths))
    lines = [
        f"Wrote {listed(files, most=len(files))}.",
        f"Run it once: {command(f'run {case} --agent {name}')}",
        f"Edit {files[1]}, then: {command(f'compare {name}@previous {name} --suite {suite}')}",
    ]
    present(as_json, {"name": name, "kind": kind, "files": files}, lines)
