// Lets a test use the official TypeScript SDK: node drive.js legacy|auto URL|COMMAND
// Each line on stdin is a method of its client, and each line on stdout a result, an error, progress or a change.
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const say = (event) => console.log(JSON.stringify(event));
const [mode, server] = process.argv.slice(2);
const listChanged = { tools: { autoRefresh: false, debounceMs: 0, onChanged: () => say({ changed: true }) } };
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode }, listChanged });
const requestInit = { headers: { Authorization: `Bearer ${process.env.COUNTERSIGN_TOKEN}` } };
await client.connect(
  server.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(server), { requestInit })
    : new StdioClientTransport({ command: server, env: process.env }),
);
say({ result: client.getNegotiatedProtocolVersion() });

for await (const line of createInterface({ input: process.stdin })) {
  const { method, params, progress } = JSON.parse(line);
  const options = progress ? { onprogress: ({ message }) => say({ progress: message }) } : {};
  await client[method](params, options).then(
    (result) => say({ result }),
    (error) => say({ error: error.message }),
  );
}
await client.close();
