// An ADK agent whose tools are whatever its workspace has been granted. Its argument is the task.
import { InMemoryRunner, LlmAgent, MCPToolset, isFinalResponse, stringifyContent } from "@google/adk";

function requireEnv(name: string): string {
  const value: string | undefined = process.env[name];
  if (!value) {
    throw new Error(`the environment variable ${name} is not set`);
  }
  return value;
}

async function runAgent(task: string): Promise<void> {
  const tools: MCPToolset = new MCPToolset({ type: "StreamableHTTPConnectionParams", url: requireEnv("SALLYPORT_MCP_URL") });
  const agent: LlmAgent = new LlmAgent({ name: "assistant", model: requireEnv("MODEL"), tools: [tools] });
  const events = new InMemoryRunner({ agent }).runEphemeral({ userId: "user", newMessage: { role: "user", parts: [{ text: task }] } });
  for await (const event of events) {
    if (event.errorCode) {
      throw new Error(`${event.errorCode}: ${event.errorMessage}`);
    }
    if (isFinalResponse(event)) {
      console.log(stringifyContent(event));
    }
  }
  await tools.close();
}

await runAgent(process.argv.slice(2).join(" "));
