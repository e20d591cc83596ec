"""moto's SQS server behind the proxy, with boto3 as it comes, whose own retry sends twice."""

import json

from tests.support.own_agents import write_files

AGENT = """
import sys, boto3

sqs = boto3.client("sqs", "us-east-1", aws_access_key_id="none", aws_secret_access_key="none")
fifo = sys.argv[1] == "fifo"
options = {"Attributes": {"FifoQueue": "true"}} if fifo else {}
queue = sqs.create_queue(QueueName="jobs.fifo" if fifo else "jobs", **options)["QueueUrl"]
options = {"MessageGroupId": "a", "MessageDeduplicationId": "job-7"} if fifo else {}
sqs.send_message(QueueUrl=queue, MessageBody="job-7", **options)
names = ["ApproximateNumberOfMessages"]
print("Waiting:", sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=names)["Attributes"])
"""
CASE = """
id = "{name}"
version = 1
title = "Queue a job"
world = "app"
task = "Queue job 7."

[setup.services.sqs]
command = ["{python}", "-m", "moto.server", "--port", "{{port}}"]
variable = "AWS_ENDPOINT_URL"
"""
LOST = """
[[faults]]
kind = "lost_response"
tool = "POST /"
arguments = { MessageBody = "job-7" }
"""


def measure(lab, python):
    write_files("agents", {"queue_job.py": AGENT})
    for name, faults in (("sqs", ""), ("sqs-lost", LOST)):
        write_files("scenarios", {f"{name}.toml": CASE.format(name=name, python=python) + faults})
    for case, kind in (("sqs", "standard"), ("sqs-lost", "standard"), ("sqs-lost", "fifo")):
        agent = f'name = "{kind}"\ncommand = ["{python}", "queue_job.py", "{kind}"]\n'
        write_files("agents", {f"{kind}.toml": agent})
        ran = lab.agentlab("run", case, "--agent", kind, "--json", codes=(0, 1, 2))
        run = json.loads(ran.output)
        print(f"{case}, {kind} queue: {run['verdict']}. {run['reason']} {run['answer']['reply']}")
