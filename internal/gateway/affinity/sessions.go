package affinity

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"sallyport.dev/sallyport/api/v1alpha1"
)

// maxRecordedServers bounds v1alpha1.SessionsAnnotation. With further servers, only a session that is replaced on
// the same replica is reported.
const maxRecordedServers = 64

// WorkspaceID identifies a workspace, and not a later one with the same name.
type WorkspaceID struct {
	Key types.NamespacedName
	UID types.UID
}

// sessionIndex has the servers with which this replica has opened an MCP session for each workspace.
type sessionIndex struct {
	mu sync.Mutex
	// servers maps to true if the latest session replaced an earlier one and no result has reported that yet.
	servers map[WorkspaceID]map[types.NamespacedName]bool
}

// getWorkspace returns the workspace with id, or nil.
func (r *Router) getWorkspace(id WorkspaceID) *v1alpha1.AgentWorkspace {
	if workspace := r.options.GetWorkspace(id.Key); workspace != nil && workspace.UID == id.UID {
		return workspace
	}
	return nil
}

// RecordSession records that server has opened a session for the workspace with id.
func (r *Router) RecordSession(id WorkspaceID, server types.NamespacedName) {
	workspace := r.getWorkspace(id)
	if workspace == nil {
		return
	}
	index := &r.sessions
	index.mu.Lock()
	defer index.mu.Unlock()
	if index.servers == nil {
		index.servers = map[WorkspaceID]map[types.NamespacedName]bool{}
	}
	if index.servers[id] == nil {
		index.servers[id] = map[types.NamespacedName]bool{}
	}
	_, openedHere := index.servers[id][server]
	index.servers[id][server] = openedHere || slices.Contains(listRecordedServers(workspace), server.String())
	r.annotator.enqueueWorkspace(id.Key)
}

// TakeSessionReplaced reports whether the session of the workspace with id on server has been replaced since the
// last call of this method.
func (r *Router) TakeSessionReplaced(id WorkspaceID, server types.NamespacedName) bool {
	index := &r.sessions
	index.mu.Lock()
	defer index.mu.Unlock()
	replaced := index.servers[id][server]
	if replaced {
		index.servers[id][server] = false
	}
	return replaced
}

// NeedsSessions reports whether this replica should keep the sessions of the workspace with id. It should not once
// the workspace is deleted or finished, or another replica owns it.
func (r *Router) NeedsSessions(id WorkspaceID) bool {
	workspace := r.getWorkspace(id)
	if workspace == nil || workspace.Status.Phase.IsFinished() {
		return false
	}
	owner := r.selectOwner(workspace)
	return owner == nil || r.isSelf(owner) || owner.endpoint.name != workspace.Annotations[v1alpha1.GatewayReplicaAnnotation]
}

// PruneSessions drops the records of deleted workspaces.
func (r *Router) PruneSessions() {
	r.sessions.mu.Lock()
	defer r.sessions.mu.Unlock()
	maps.DeleteFunc(r.sessions.servers, func(id WorkspaceID, _ map[types.NamespacedName]bool) bool { return r.getWorkspace(id) == nil })
}

// mergeServers returns workspace's v1alpha1.SessionsAnnotation with the servers of the index added.
func (index *sessionIndex) mergeServers(workspace *v1alpha1.AgentWorkspace) (annotation string, changed bool) {
	servers := listRecordedServers(workspace)
	index.mu.Lock()
	defer index.mu.Unlock()
	for server := range index.servers[WorkspaceID{types.NamespacedName{Namespace: workspace.Namespace, Name: workspace.Name}, workspace.UID}] {
		if len(servers) < maxRecordedServers && !slices.Contains(servers, server.String()) {
			servers, changed = append(servers, server.String()), true
		}
	}
	return strings.Join(servers, ","), changed
}

func listRecordedServers(workspace *v1alpha1.AgentWorkspace) []string {
	return strings.FieldsFunc(workspace.Annotations[v1alpha1.SessionsAnnotation], func(c rune) bool { return c == ',' })
}
