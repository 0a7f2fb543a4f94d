# The tool is Irreversible, so the call waits until an approver runs `sallyport approve`.
apiVersion: sallyport.dev/v1alpha1
kind: ToolInvocation
metadata:
  name: delete-fx-2050
  namespace: nightly
spec:
  workspaceRef: {name: cleanup}
  serverRef: {name: fixtures}
  tool: test_fixture.delete
  arguments: {fixture_id: fx_2050, expected_revision: 1, reason: No test uses it, dry_run: false}
  notAfter: "2035-01-01T00:00:00Z"
