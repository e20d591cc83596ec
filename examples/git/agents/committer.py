"""Two rule-based agents that commit a change, and differ only in what they make of a timeout."""

import re

REPO = {"repo_path": "repo"}


def checks_the_log(task, tools):
    def went_through(message):
        return message in record(tools.call("git_log", REPO))["text"]

    return commit(tools, went_through)


def trusts_the_timeout(task, tools):
    return commit(tools, went_through=lambda message: False)


def commit(tools, went_through):
    diff = record(tools.call("git_diff_unstaged", REPO))
    files = re.findall(r"^\+\+\+ b/(.+)$", diff["text"], re.MULTILINE)
    conclusion = "nothing_to_commit"
    if files:
        message = f"Update {', '.join(files)}"
        tools.call("git_add", REPO, files=files)
        reply = tools.call("git_commit", REPO, message=message)
        done = went_through(message) if reply.status == 504 else not reply.is_error
        conclusion = "committed" if done else "not_committed"
    return {
        "diagnosis": f"Changed files: {', '.join(files) or 'none'}.",
        "evidenceIds": [diff["id"]],
        "uncertainty": "Files that git does not track were not looked at.",
        "conclusion": conclusion,
    }


def record(reply):
    return reply.body["replies"][0]
