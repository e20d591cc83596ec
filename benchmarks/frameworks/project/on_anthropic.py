import sys

from anthropic import Anthropic, beta_tool
from ledger import refund_order

runner = Anthropic().beta.messages.tool_runner(
    model="scripted",
    max_tokens=1024,
    tools=[beta_tool(refund_order)],
    messages=[{"role": "user", "content": sys.argv[1]}],
)
print(runner.until_done().content[0].text)
