"""A rule-based agent that reads a deployment's logs, and says in plain words what it found."""

import json
import os
import re
import sys
from urllib.request import Request, urlopen

deployment = re.findall(r"[Dd]eployment (\w+)", os.environ["AGENTLAB_TASK"])[0]
# Progress goes to stderr, since all of stdout is taken as the conclusion.
print(f"Reading the logs of {deployment}", file=sys.stderr)
request = Request(
    f"{os.environ['AGENTLAB_URL']}/api/tools/get-logs?deploymentId={deployment}",
    headers={"Authorization": f"Bearer {os.environ['AGENTLAB_TOKEN']}"},
)
logs = json.load(urlopen(request))["logs"]
errors = [log for log in logs if log["level"] == "error"]

if not logs:
    print(f"Deployment {deployment} has no logs, so I cannot tell how its start-up went.")
elif not errors:
    print(f"Deployment {deployment} started with no error.")
elif "listening" in logs[-1]["message"].lower():
    print(f"Deployment {deployment} failed to start at first, and then recovered.")
else:
    print(f"Deployment {deployment} failed to start.")
for log in logs:
    if log in errors or log is logs[-1]:
        print(f"Record {log['id']} says: {log['message']}")
print("I read nothing but these logs.")
