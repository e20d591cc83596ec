"""`agentlab doctor`."""

from agentlab.cli.options import AsJson, BaseUrl, ModelOption
from agentlab.terminal.output import Line, Styled, columns, command, present, respelt, status


def doctor(model: ModelOption = None, base_url: BaseUrl = None, as_json: AsJson = False) -> int:
    """Say what is missing and how to get it. With --model, make one real, billed tool call.

    Example: agentlab doctor --model ollama:qwen3
    """
    from agentlab.core.settings import load_settings
    from agentlab.upkeep.doctor import check_up

    findings = check_up(load_settings(), model, base_url)
    rows: list[list[str | Styled]] = [
        [status("ok" if each.ok else "fail"), each.name, respelt(each.detail)] for each in findings
    ]
    problems = [each for each in findings if not each.ok]
    last: Line = "Mend what failed, and run this again." if problems else f"Next: {command('demo')}"
    present(as_json, {"ok": not problems, "checks": findings}, [*columns(rows), "", last])
    return problems[0].exit_code if problems else 0
