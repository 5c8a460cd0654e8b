// Drives a server with the official TypeScript SDK: node client.js legacy|auto COMMAND...
// It prints the protocol's revision, then the id of a held refund, which the caller must approve.
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [mode, command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
await client.connect(new StdioClientTransport({ command, args, env: { COUNTERSIGN_DIR: process.env.COUNTERSIGN_DIR } }));
console.log(client.getNegotiatedProtocolVersion());

async function call(name, args, status, isError = false) {
  const result = await client.callTool({ name, arguments: args });
  assert.deepEqual(JSON.parse(result.content[0].text), result.structuredContent);
  assert.deepEqual([result.structuredContent.status, result.isError ?? false], [status, isError]);
  return result.structuredContent;
}

const { tools } = await client.listTools();
const actions = tools.filter((tool) => !tool.name.startsWith("request_"));
assert.deepEqual(
  actions.map((tool) => tool.name),
  ["stripe_refund"],
);
assert.deepEqual(actions[0].inputSchema.required, ["charge", "amount", "currency"]);

const refund = (amount) => ({ charge: "ch_1", amount, currency: "USD" });
await call("stripe_refund", refund(19.99), "done");
await call("stripe_refund", refund(0.1 + 0.2), "error", true);
await call("stripe_transfer", { destination: "acct_1", amount: "1", currency: "USD" }, "denied", true);
const { id } = await call("stripe_refund", refund("100.00"), "pending");
console.log(id);
await call("request_wait", { id }, "done");
await client.close();
