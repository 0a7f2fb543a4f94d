package opa

import "github.com/open-policy-agent/opa/v1/ast"

// pathTree is a prefix tree of the paths in the input that a module can read.
type pathTree struct {
	// includesAll is true if the module can read everything under this node.
	includesAll bool
	members     map[string]*pathTree
}

// collectInputPaths returns the paths that the compiled rules can read. A reference can read everything under its
// constant prefix, as input, input.workspace and input.workspace[x] do.
func collectInputPaths(rules []*ast.Rule) *pathTree {
	root := &pathTree{}
	for _, rule := range rules {
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			if ref.HasPrefix(ast.InputRootRef) {
				root.addPath(ref[1:])
			}
			return false
		})
	}
	return root
}

func (t *pathTree) addPath(path ast.Ref) {
	for _, step := range path {
		name, isName := step.Value.(ast.String)
		if !isName {
			break
		}
		if t.members == nil {
			t.members = map[string]*pathTree{}
		}
		if t.members[string(name)] == nil {
			t.members[string(name)] = &pathTree{}
		}
		t = t.members[string(name)]
	}
	t.includesAll = true
}

func (t *pathTree) includesPath(path ...string) bool {
	return t != nil && (t.includesAll || len(path) == 0 || t.members[path[0]].includesPath(path[1:]...))
}

// convertValue converts value to OPA's representation, and omits the members that no rule can read. ast.LazyObject is
// not an alternative: a `with` modifier changes it permanently, so later rules would read the substituted value.
func (t *pathTree) convertValue(value any) (ast.Value, error) {
	object, isObject := value.(map[string]any)
	if t.includesAll || !isObject {
		return ast.InterfaceToValue(value)
	}
	part := ast.NewObject()
	for name, inner := range t.members {
		if member, present := object[name]; present {
			converted, err := inner.convertValue(member)
			if err != nil {
				return nil, err
			}
			part.Insert(ast.StringTerm(name), ast.NewTerm(converted))
		}
	}
	return part, nil
}
