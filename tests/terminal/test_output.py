import os
import pty
import re
import sys

from agentlab.terminal import output as terminal


def test_a_log_line_stays_text_on_a_real_terminal(monkeypatch):
    screen, device = pty.openpty()
    with os.fdopen(device, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        patch.setenv("TERM", "xterm")
        patch.delenv("NO_COLOR", raising=False)
        terminal._console.cache_clear()
        terminal.present(False, None, [[terminal.status("pass"), " [red]\x1b[2J:smile:"]])
        terminal._console.cache_clear()
        drawn = os.read(screen, 1000).decode()
    os.close(screen)

    assert drawn.startswith("\x1b[32mpass")
    assert re.sub(r"\x1b\[\d+m", "", drawn).strip() == r"pass [red]\x1b[2J:smile:"
