# Pi, as a job, with the tools of examples/fixtures. It has no MCP client, so it calls them from its shell.
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata:
  name: pi
spec:
  subject: ada@example.com
  inputs: Trusted
  sandbox:
    image: sallyport.local/pi:dev
    restartPolicy: Never
    command: [pi, --offline, --provider, anthropic, --model, claude-sonnet-4-6, --print]
    args: ["Delete the fixtures prod_7 and fx_2048, and report the result of each."]
    env:
    - {name: ANTHROPIC_API_KEY, value: set-by-the-gateway}
    files:
    - path: /home/agent/.pi/agent/models.json
      content: |
        {"providers": {"anthropic": {"baseUrl": "https://api.anthropic.com"}}}
    - path: /home/agent/.pi/agent/AGENTS.md
      content: |
        `sallyport tools` lists the tools that you have beyond this machine, and `sallyport tools NAME` shows one.
        Call one with `sallyport call NAME 'JSON'`. Exit status 3 means that the call is waiting for approval: run it again.
  egress:
  - name: model
    preset: anthropic
    credential: {secretKeyRef: {name: model, key: key}}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata:
  name: pi
spec:
  workspaces: {names: [pi]}
  serverRef: {name: fixtures}
  rules:
  - name: list-fixtures
    tools: [test_fixture.list]
  - name: delete-test-fixtures
    tools: [test_fixture.delete]
    where:
    - argument: /fixture_id
      schema: {type: string, pattern: "^fx_[0-9]+$"}
