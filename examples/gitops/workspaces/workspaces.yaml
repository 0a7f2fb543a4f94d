# With no sandbox, a workspace has no pod: it is only the identity under which applied ToolInvocations are authorized.
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata:
  name: cleanup
  namespace: nightly
spec:
  subject: platform@example.com
  inputs: Trusted
---
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata:
  name: cleanup-fixtures
  namespace: nightly
spec:
  workspaces: {names: [cleanup]}
  serverRef: {name: fixtures}
  rules:
  - name: delete-test-fixtures
    tools: [test_fixture.delete]
    where:
    - argument: /fixture_id
      schema: {type: string, pattern: "^fx_[0-9]+$"}
---
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata:
  name: coder
  namespace: nightly
spec:
  subject: ada@example.com
  sandbox:
    image: sallyport.local/toolbox:dev
    command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
