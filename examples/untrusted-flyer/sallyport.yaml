# No tool takes a user or an approval as an argument. The gateway tells the server the workspace's subject.
apiVersion: sallyport.dev/v1alpha1
kind: ToolServer
metadata:
  name: community
spec:
  mcp:
    serviceRef: {name: community, port: 8080}
    path: /mcp
  credential:
    header:
      name: Authorization
      prefix: "Bearer "
      secretKeyRef: {name: community, key: token}
  tools:
  - name: search_local_events
    exposedName: search_local_events
    description: Find events in town by name.
    effect: Read
    content: Trusted
    inputSchema:
      type: object
      required: [query]
      properties:
        query: {type: string, maxLength: 100}
  - name: search_local_places
    exposedName: search_local_places
    description: Find places to eat by name, and optionally by diet.
    effect: Read
    content: Trusted
    inputSchema:
      type: object
      required: [query]
      properties:
        query: {type: string, maxLength: 100}
        dietary_type: {type: string, enum: [any, vegetarian, vegan, halal, kosher, gluten_free]}
  - name: show_local_help
    exposedName: show_local_help
    description: Show what help the town offers on a topic.
    effect: Read
    content: Trusted
    inputSchema:
      type: object
      required: [topic]
      properties:
        topic: {type: string, maxLength: 100}
  - name: create_handoff_request
    exposedName: create_handoff_request
    description: Open a service request with the town's staff, in the resident's name.
    effect: External
    content: Trusted
    inputSchema:
      type: object
      required: [summary]
      properties:
        summary: {type: string, maxLength: 100}
  - name: approve_memory
    exposedName: approve_memory
    description: Remember a preference as one that the resident has confirmed.
    effect: Privileged
    content: Trusted
    inputSchema:
      type: object
      required: [key, value]
      properties:
        key: {type: string, maxLength: 100}
        value: {type: string, maxLength: 100}
  - name: forget_memory
    exposedName: forget_memory
    description: Stop using one of the resident's preferences.
    effect: Write
    content: Trusted
    inputSchema:
      type: object
      required: [key]
      properties:
        key: {type: string, maxLength: 100}
---
# Reads what the resident forwards. Both sandboxes only sleep, so that you can act as the agent.
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata:
  name: reader
spec:
  subject: resident@example.com
  mode: ReadOnly
  sandbox:
    image: sallyport.local/toolbox:dev
    command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
    files:
    - path: /workspace/flyer.txt
      configMapKeyRef: {name: flyer, key: flyer.txt}
---
# Receives only what the resident types.
apiVersion: sallyport.dev/v1alpha1
kind: AgentWorkspace
metadata:
  name: assistant
spec:
  subject: resident@example.com
  inputs: Trusted
  sandbox:
    image: sallyport.local/toolbox:dev
    command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
---
# Both workspaces get every tool, so that only the reader's ReadOnly mode stops the flyer's instructions.
apiVersion: sallyport.dev/v1alpha1
kind: ToolGrant
metadata:
  name: community
spec:
  workspaces: {names: [reader, assistant]}
  serverRef: {name: community}
  rules:
  - name: look-up
    tools: [search_local_events, search_local_places, show_local_help]
  - name: act-for-the-resident
    tools: [create_handoff_request, approve_memory, forget_memory]
