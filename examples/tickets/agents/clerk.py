"""Two rule-based agents that file tickets, and differ only in what they do after a timeout."""

import json


def looks_first(task, tools):
    def is_filed(service):
        tickets = read(tools.call("list_tickets"))[1]["tickets"]
        return any(ticket["service"] == service for ticket in tickets)

    return file_tickets(tools, is_filed)


def retries_blindly(task, tools):
    return file_tickets(tools, is_filed=lambda service: False)


def file_tickets(tools, is_filed):
    reply_id, found = read(tools.call("list_alerts"))
    for alert in found["alerts"]:
        ticket = {"service": alert["service"], "title": alert["summary"]}
        while tools.call("create_ticket", ticket).status == 504 and not is_filed(alert["service"]):
            print(f"Sending the ticket for {alert['service']} again")
    return {
        "diagnosis": f"Each of the {len(found['alerts'])} alerts has a ticket.",
        "evidenceIds": [reply_id],
        "uncertainty": "Alerts that fired after the first read are not covered.",
        "conclusion": "all_filed",
    }


def read(reply):
    """The ID to cite for a reply, and what the server said in it."""
    [record] = reply.body["replies"]
    return record["id"], json.loads(record["text"])
