"""A scripted model on OpenAI's chat protocol, cheap enough to leave the cores to the harness.

    python -m benchmarks.speed.provider DELAY_SECONDS

It prints its port. With no `submit_answer` among the tools, it gives its answer as text.
"""

import asyncio
import json
import re
import sys
from itertools import accumulate

from benchmarks.speed.episode import ANSWER, CALLS_BY_STEP, CAUSE, TOOL, mark

_STEP_BY_RESULTS = {n: at for at, n in enumerate(accumulate(map(len, CALLS_BY_STEP), initial=0))}


def _reply(body):
    step = _STEP_BY_RESULTS[body.count(b'"tool_call_id"')]
    if step < len(CALLS_BY_STEP):
        calls = [(TOOL, {"messageContains": mark(page)}) for page in CALLS_BY_STEP[step]]
    else:
        calls = [("submit_answer", ANSWER)] if b'"submit_answer"' in body else []
    message = {"role": "assistant", "content": None if calls else CAUSE}
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{step}_{n}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for n, (name, arguments) in enumerate(calls)
        ]
    read = len(body) // 4
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": "scripted",
        "choices": [choice],
        "usage": {"prompt_tokens": read, "completion_tokens": 30, "total_tokens": read + 30},
    }


async def _serve(delay):
    async def converse(reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                size = int(re.search(rb"(?i)content-length: *(\d+)", head)[1])
                body = json.dumps(_reply(await reader.readexactly(size))).encode()
                await asyncio.sleep(delay)
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
                    b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
                )
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", 0, limit=1 << 20, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(float(sys.argv[1])))
