// An agent built with the AI SDK, whose only tools are those that a Countersign gateway grants it: node agent.ts TASK
import { anthropic } from "@ai-sdk/anthropic";
import { createMCPClient } from "@ai-sdk/mcp";
import { generateText, stepCountIs } from "ai";

const gateway = await createMCPClient({
  transport: {
    type: "http",
    url: `${process.env.COUNTERSIGN_URL}/mcp`,
    headers: { Authorization: `Bearer ${process.env.COUNTERSIGN_TOKEN}` },
  },
});

try {
  const { text } = await generateText({
    model: anthropic(process.env.MODEL ?? "claude-sonnet-4-5"),
    system: "If a request is pending, a person is deciding it. Call request_wait with its id until it no longer is.",
    prompt: process.argv.slice(2).join(" "),
    tools: await gateway.tools(),
    stopWhen: stepCountIs(50),
  });
  console.log(text);
} finally {
  await gateway.close();
}
