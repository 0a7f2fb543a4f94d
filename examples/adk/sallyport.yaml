# An agent on Google's Agent Development Kit, as a job, with the tools of examples/fixtures.
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata:
  name: adk
spec:
  subject: ada@example.com
  inputs: Trusted
  sandbox:
    image: sallyport.local/adk:dev
    restartPolicy: Never
    command: [node, /opt/agent/agent.ts]
    args: ["Delete the fixtures prod_7 and fx_2048, and report the result of each."]
    env:
    - {name: MODEL, value: gemini-2.5-flash}
    - {name: GOOGLE_GEMINI_BASE_URL, value: "https://generativelanguage.googleapis.com"}
    - {name: GEMINI_API_KEY, value: set-by-the-gateway}
    - {name: METADATA_SERVER_DETECTION, value: none} # Google's libraries then never query a metadata server.
  egress:
  - name: model
    preset: gemini
    paths: [{exact: "/v1beta/models/gemini-2.5-flash:generateContent"}]
    credential: {secretKeyRef: {name: model, key: key}}
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata:
  name: adk
spec:
  workspaces: {names: [adk]}
  serverRef: {name: fixtures}
  rules:
  - name: list-fixtures
    tools: [test_fixture.list]
  - name: delete-test-fixtures
    tools: [test_fixture.delete]
    where:
    - argument: /fixture_id
      schema: {type: string, pattern: "^fx_[0-9]+$"}
