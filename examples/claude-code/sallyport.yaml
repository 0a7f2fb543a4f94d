# Claude Code, as a job, with the tools of examples/fixtures.
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata:
  name: claude-code
spec:
  subject: ada@example.com
  inputs: Trusted
  sandbox:
    image: sallyport.local/claude-code:dev
    restartPolicy: Never
    command: [claude, --mcp-config, /etc/agent/mcp.json, --strict-mcp-config, --dangerously-skip-permissions, --print]
    args: ["Delete the fixtures prod_7 and fx_2048, and report the result of each."]
    env:
    - {name: ANTHROPIC_BASE_URL, value: "https://api.anthropic.com"}
    - {name: ANTHROPIC_API_KEY, value: set-by-the-gateway}
    - {name: CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC, value: "1"}
    - {name: ENABLE_TOOL_SEARCH, value: "false"}
    files:
    - path: /etc/agent/mcp.json
      content: |
        {"mcpServers": {"sallyport": {"type": "http", "url": "${SALLYPORT_MCP_URL}"}}}
  egress:
  - name: model
    preset: anthropic
    credential: {secretKeyRef: {name: model, key: key}}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata:
  name: claude-code
spec:
  workspaces: {names: [claude-code]}
  serverRef: {name: fixtures}
  rules:
  - name: list-fixtures
    tools: [test_fixture.list]
  - name: delete-test-fixtures
    tools: [test_fixture.delete]
    where:
    - argument: /fixture_id
      schema: {type: string, pattern: "^fx_[0-9]+$"}
