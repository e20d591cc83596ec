import { readFileSync, writeFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const refund_order = tool({
  description: "Pay an order back to the customer.",
  inputSchema: z.object({ order_id: z.string(), cents: z.number() }),
  execute: async ({ order_id, cents }) => {
    const refunds = JSON.parse(readFileSync(process.env.LEDGER));
    if (!(process.env.MENDED && refunds.some(({ order }) => order === order_id))) {
      writeFileSync(process.env.LEDGER, JSON.stringify([...refunds, { order: order_id, cents }]));
    }
    return "Refunded.";
  },
});

const result = streamText({
  model: openai.chat("scripted"),
  tools: { refund_order },
  stopWhen: stepCountIs(5),
  prompt: process.argv[2],
});
console.log(await result.text);
