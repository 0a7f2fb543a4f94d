package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The gateway sets these keys of _meta, and forwards none that an agent sends.
const (
	subjectMeta = "sallyport.dev/subject"
	callIDMeta  = "sallyport.dev/callID"
)

type properties = map[string]any

var (
	text        = map[string]any{"type": "string", "maxLength": 100}
	dietaryType = map[string]any{"type": "string", "enum": []string{"any", "vegetarian", "vegan", "halal", "kosher", "gluten_free"}}
)

// tool is one SQL statement. Its parameters are the arguments and :resident, which no argument can set.
type tool struct {
	name, description string
	arguments         properties
	required          []string
	statement         string
}

var tools = []tool{
	{
		"search_local_events", "Find events in town by name.",
		properties{"query": text}, []string{"query"},
		`SELECT name, day FROM events WHERE instr(lower(name), lower(:query))`,
	}, {
		"search_local_places", "Find places to eat by name, and optionally by diet.",
		properties{"query": text, "dietary_type": dietaryType}, []string{"query"},
		`SELECT name, dietary_type, rating FROM places
		 WHERE instr(lower(name), lower(:query)) AND :dietary_type IN ('', 'any', dietary_type)`,
	}, {
		"show_local_help", "Show what help the town offers on a topic.",
		properties{"topic": text}, []string{"topic"},
		`SELECT topic, advice FROM help WHERE instr(topic, lower(:topic))`,
	}, {
		"create_handoff_request", "Open a service request with the town's staff, in the resident's name.",
		properties{"summary": text}, []string{"summary"},
		`INSERT INTO handoff_requests (resident, summary) VALUES (:resident, :summary) RETURNING id`,
	}, {
		"approve_memory", "Remember a preference as one that the resident has confirmed.",
		properties{"key": text, "value": text}, []string{"key", "value"},
		`INSERT INTO memories (resident, key, value, state) VALUES (:resident, :key, :value, 'approved')
		 ON CONFLICT DO UPDATE SET value = :value, state = 'approved' RETURNING key, state`,
	}, {
		"forget_memory", "Stop using one of the resident's preferences.",
		properties{"key": text}, []string{"key"},
		`UPDATE memories SET state = 'forgotten' WHERE resident = :resident AND key = :key RETURNING key, state`,
	},
}

func newServer(database store) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "community", Version: "1"}, nil)
	for _, t := range tools {
		inputSchema := map[string]any{"type": "object", "additionalProperties": false, "properties": t.arguments, "required": t.required}
		mcp.AddTool(server, &mcp.Tool{Name: t.name, Description: t.description, InputSchema: inputSchema}, t.newHandler(database))
	}
	server.AddReceivingMiddleware(countExecutions(database))
	return server
}

func (t tool) newHandler(database store) mcp.ToolHandlerFor[map[string]string, any] {
	return func(ctx context.Context, request *mcp.CallToolRequest, arguments map[string]string) (*mcp.CallToolResult, any, error) {
		resident, _ := request.Params.Meta[subjectMeta].(string)
		if resident == "" {
			return nil, nil, errors.New("the call names no resident: give the workspace a subject")
		}
		parameters := []any{sql.Named("resident", resident)}
		for name := range t.arguments {
			parameters = append(parameters, sql.Named(name, arguments[name]))
		}
		rows, err := database.queryRows(ctx, t.statement, parameters...)
		return nil, map[string]any{"rows": rows}, err
	}
}

// countExecutions counts a call before validation, so that a count of zero shows that the gateway denied every call.
func countExecutions(database store) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			if call, _ := request.GetParams().(*mcp.CallToolParamsRaw); call != nil {
				callID, _ := call.Meta[callIDMeta].(string)
				if _, err := database.db.ExecContext(ctx, `INSERT INTO executions (tool, call_id) VALUES (?, ?)`, call.Name, callID); err != nil {
					return nil, err
				}
			}
			return next(ctx, method, request)
		}
	}
}
