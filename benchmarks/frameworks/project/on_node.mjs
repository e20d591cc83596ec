import { readFileSync, writeFileSync } from "node:fs";

const { LEDGER, MENDED, MODEL = "scripted", OPENAI_BASE_URL } = process.env;

function refundOrder({ order_id, cents }) {
  const refunds = JSON.parse(readFileSync(LEDGER));
  if (!(MENDED && refunds.some(({ order }) => order === order_id))) {
    writeFileSync(LEDGER, JSON.stringify([...refunds, { order: order_id, cents }]));
  }
  return "Refunded.";
}

const parameters = {
  type: "object",
  properties: { order_id: { type: "string" }, cents: { type: "integer" } },
  required: ["order_id", "cents"],
};
const description = "Pay an order back to the customer.";
const tools = [{ type: "function", function: { name: "refund_order", description, parameters } }];
const messages = [{ role: "user", content: process.argv[2] }];

for (let step = 0; step < 5; step++) {
  const response = await fetch(`${OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ model: MODEL, messages, tools, max_tokens: 100, temperature: 0 }),
  });
  const { message } = (await response.json()).choices[0];
  messages.push(message);
  if (!message.tool_calls?.length) break;
  for (const call of message.tool_calls) {
    const content = refundOrder(JSON.parse(call.function.arguments));
    messages.push({ role: "tool", tool_call_id: call.id, content });
  }
}
console.log(messages.at(-1).content);
