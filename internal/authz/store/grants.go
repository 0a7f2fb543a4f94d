package store

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/decision"
)

// grantIndexKey is a property by which a grant can select a workspace: its name, its template or one label. A key with
// only a namespace matches every workspace in that namespace.
type grantIndexKey struct {
	namespace, name, template, label, value string
}

func (s *Store) setGrant(object *v1alpha1.ToolGrant, exists bool) {
	key := getKey(object)
	grant := s.grants[key]
	if grant != nil {
		if exists && hasSameSpec(grant, object) {
			return
		}
		for _, indexKey := range listIndexKeys(grant) {
			s.grantIndex[indexKey] = slices.DeleteFunc(s.grantIndex[indexKey], func(g *decision.Grant) bool { return g == grant })
			if len(s.grantIndex[indexKey]) == 0 {
				delete(s.grantIndex, indexKey)
			}
		}
		delete(s.grants, key)
	}
	if exists {
		grant = decision.NewGrant(object)
		s.grants[key] = grant
		for _, indexKey := range listIndexKeys(grant) {
			s.grantIndex[indexKey] = append(s.grantIndex[indexKey], grant)
		}
	}
}

// getOrCompileGrants returns the compiled form of each of objects. It reuses a stored grant of the same generation.
func (s *Store) getOrCompileGrants(objects []v1alpha1.ToolGrant) []*decision.Grant {
	s.mu.RLock()
	defer s.mu.RUnlock()
	grants := make([]*decision.Grant, len(objects))
	for i := range objects {
		object := &objects[i]
		if grants[i] = s.grants[getKey(object)]; grants[i] == nil || !hasSameSpec(grants[i], object) {
			grants[i] = decision.NewGrant(object)
		}
	}
	return grants
}

// listIndexKeys returns keys such that every workspace that grant selects matches at least one.
func listIndexKeys(grant *decision.Grant) []grantIndexKey {
	namespace, selection := grant.WorkspaceNamespace(), grant.Spec.Workspaces
	var keys []grantIndexKey
	for _, name := range selection.Names {
		keys = append(keys, grantIndexKey{namespace: namespace, name: name})
	}
	for _, template := range selection.Templates {
		keys = append(keys, grantIndexKey{namespace: namespace, template: template})
	}
	if selection.Selector != nil {
		keys = append(keys, buildSelectorKey(namespace, selection.Selector))
	}
	return keys
}

func buildSelectorKey(namespace string, selector *metav1.LabelSelector) grantIndexKey {
	if len(selector.MatchLabels) == 0 {
		return grantIndexKey{namespace: namespace}
	}
	label := slices.Min(slices.Collect(maps.Keys(selector.MatchLabels)))
	return grantIndexKey{namespace: namespace, label: label, value: selector.MatchLabels[label]}
}

// findGrants returns the grants that select w. The caller holds s.mu.
func (s *Store) findGrants(w *decision.Workspace) []*decision.Grant {
	var grants []*decision.Grant
	collect := func(indexKey grantIndexKey) {
		indexKey.namespace = w.Namespace
		for _, grant := range s.grantIndex[indexKey] {
			if !slices.Contains(grants, grant) && grant.SelectsWorkspace(w) {
				grants = append(grants, grant)
			}
		}
	}
	collect(grantIndexKey{})
	collect(grantIndexKey{name: w.Name})
	if w.Spec.TemplateRef != nil {
		collect(grantIndexKey{template: w.Spec.TemplateRef.Name})
	}
	for label, value := range w.Labels {
		collect(grantIndexKey{label: label, value: value})
	}
	return grants
}
