package matcher

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/authz/jsonschema"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

// maxSelectionSteps bounds the time and memory of SelectValues. The values that it has not analyzed by then are
// selected whole.
const maxSelectionSteps = 20_000

// SelectValues returns the parts of a value that constraints can read, or more. The constraints must have compiled.
// They give the same result on a value that strictjson.ParseSelected returns as on the whole value.
func SelectValues(constraints []v1alpha1.Constraint) *strictjson.Selection {
	b := selectionBuilder{all: strictjson.SelectAll(), selections: map[string]*strictjson.Selection{}}
	var roots []*accessNode
	for _, constraint := range constraints {
		node := b.newNode()
		if constraint.Schema == nil {
			node.readsAll = true
		} else if document, err := strictjson.Parse(constraint.Schema.Raw); err != nil {
			node.readsAll = true
		} else {
			(&schemaAnalyzer{builder: &b, document: document, references: map[string]*accessNode{"#": node}}).fillNode(node, document)
		}
		pointer, _ := strictjson.ParsePointer(constraint.Argument)
		for _, token := range slices.Backward(pointer) {
			parent := b.newNode()
			parent.addMember(token, node)
			if _, err := strconv.ParseUint(token, 10, 31); err == nil {
				parent.items = []*accessNode{node}
			}
			node = parent
		}
		roots = append(roots, node)
	}
	return b.buildSelection(roots)
}

// accessNode describes what one subschema, or one token of a JSON Pointer, reads of a value.
type accessNode struct {
	id                     int
	readsAll, readsAllKeys bool
	// sameValue are the nodes that apply to the value itself.
	sameValue []*accessNode
	// members apply to the members with these folded keys. An empty entry reads only the key.
	members map[string][]*accessNode
	// everyMember applies to all members, and items to all items.
	everyMember, items []*accessNode
	// otherMembers apply to the members whose folded keys are not in declaredKeys.
	otherMembers []*accessNode
	declaredKeys map[string]bool
}

func (n *accessNode) addMember(key string, nodes ...*accessNode) {
	folded := strictjson.FoldKey(key)
	n.members[folded] = append(n.members[folded], nodes...)
}

// selectionBuilder merges the nodes that apply to the same value into one Selection, by subset construction.
type selectionBuilder struct {
	all                  *strictjson.Selection
	selections           map[string]*strictjson.Selection
	nodeCount, stepCount int
}

func (b *selectionBuilder) newNode() *accessNode {
	b.nodeCount++
	return &accessNode{id: b.nodeCount, members: map[string][]*accessNode{}, declaredKeys: map[string]bool{}}
}

func (b *selectionBuilder) buildSelection(roots []*accessNode) *strictjson.Selection {
	if len(roots) == 0 {
		return nil
	}
	nodes := b.expandNodes(roots)
	if b.stepCount > maxSelectionSteps || slices.ContainsFunc(nodes, func(n *accessNode) bool { return n.readsAll }) {
		return b.all
	}
	var cacheKey []byte
	for _, node := range nodes {
		cacheKey = fmt.Append(cacheKey, node.id, ",")
	}
	if cached := b.selections[string(cacheKey)]; cached != nil {
		return cached
	}
	selection := &strictjson.Selection{Members: map[string]*strictjson.Selection{}}
	b.selections[string(cacheKey)] = selection
	var items, otherMembers []*accessNode
	for _, node := range nodes {
		selection.AllKeys = selection.AllKeys || node.readsAllKeys
		items, otherMembers = append(items, node.items...), append(append(otherMembers, node.everyMember...), node.otherMembers...)
		for key := range node.members {
			selection.Members[key] = b.all
		}
	}
	for _, key := range slices.Sorted(maps.Keys(selection.Members)) {
		if b.stepCount += len(nodes); b.stepCount <= maxSelectionSteps {
			selection.Members[key] = b.buildSelection(findMemberNodes(nodes, key))
		}
	}
	selection.Items, selection.OtherMembers = b.buildSelection(items), b.buildSelection(otherMembers)
	return selection
}

// expandNodes returns the closure of roots under sameValue, sorted by id.
func (b *selectionBuilder) expandNodes(roots []*accessNode) []*accessNode {
	visited := map[*accessNode]bool{}
	for queue := slices.Clone(roots); len(queue) > 0 && b.stepCount <= maxSelectionSteps; queue = queue[1:] {
		if b.stepCount++; !visited[queue[0]] {
			visited[queue[0]] = true
			queue = append(queue, queue[0].sameValue...)
		}
	}
	return slices.SortedFunc(maps.Keys(visited), func(a, b *accessNode) int { return a.id - b.id })
}

func findMemberNodes(nodes []*accessNode, foldedKey string) (children []*accessNode) {
	for _, node := range nodes {
		children = append(append(children, node.members[foldedKey]...), node.everyMember...)
		if !node.declaredKeys[foldedKey] {
			children = append(children, node.otherMembers...)
		}
	}
	return children
}

// schemaAnalyzer builds the accessNodes of one JSON Schema document.
type schemaAnalyzer struct {
	builder    *selectionBuilder
	document   any
	references map[string]*accessNode
}

// buildNodes returns a node for a schema, or for each schema in a list, except those that accept every value.
func (a *schemaAnalyzer) buildNodes(schema any) (nodes []*accessNode) {
	switch schema := schema.(type) {
	case bool:
		if schema {
			return nil
		}
	case []any:
		for _, item := range schema {
			nodes = append(nodes, a.buildNodes(item)...)
		}
		return nodes
	case map[string]any:
		if !slices.ContainsFunc(slices.Collect(maps.Keys(schema)), func(k string) bool { return !jsonschema.HasTrait(k, jsonschema.Annotation) }) {
			return nil
		}
	}
	node := a.builder.newNode()
	a.fillNode(node, schema)
	return []*accessNode{node}
}

func (a *schemaAnalyzer) fillNode(node *accessNode, schema any) {
	if a.builder.nodeCount > maxSelectionSteps {
		node.readsAll = true
		return
	}
	keywords, _ := schema.(map[string]any)
	for keyword, value := range keywords {
		switch {
		case jsonschema.HasTrait(keyword, jsonschema.AppliesInPlace):
			node.sameValue = append(node.sameValue, a.buildNodes(value)...)
		case keyword == "$ref":
			reference, _ := value.(string)
			node.sameValue = append(node.sameValue, a.resolveReference(reference))
		case jsonschema.HasTrait(keyword, jsonschema.AppliesToItems):
			node.items = append(node.items, a.buildNodes(value)...)
		case jsonschema.HasTrait(keyword, jsonschema.AppliesToOtherProperties):
			children := a.buildNodes(value)
			node.otherMembers, node.readsAllKeys = append(node.otherMembers, children...), node.readsAllKeys || len(children) > 0
		case jsonschema.HasTrait(keyword, jsonschema.ReadsAllKeys):
			node.readsAllKeys = true
		case keyword == "required":
			addRequiredKeys(node, value)
		case jsonschema.HasTrait(keyword, jsonschema.AppliesPerProperty):
			entries, _ := value.(map[string]any)
			for key, entry := range entries {
				a.addEntry(node, keyword, key, entry)
			}
		default:
			// This covers const, enum and uniqueItems, and $id, which changes the meaning of references.
			node.readsAll = node.readsAll || !jsonschema.HasTrait(keyword, jsonschema.Shallow|jsonschema.Annotation)
		}
	}
}

// addEntry adds one entry of a keyword whose value is an object.
func (a *schemaAnalyzer) addEntry(node *accessNode, keyword, key string, entry any) {
	switch keyword {
	case "properties":
		node.addMember(key, a.buildNodes(entry)...)
		node.declaredKeys[strictjson.FoldKey(key)] = true
	case "patternProperties":
		node.everyMember, node.readsAllKeys = append(node.everyMember, a.buildNodes(entry)...), true
	case "dependentRequired":
		node.addMember(key)
		addRequiredKeys(node, entry)
	case "dependentSchemas":
		node.addMember(key)
		node.sameValue = append(node.sameValue, a.buildNodes(entry)...)
	}
}

func addRequiredKeys(node *accessNode, list any) {
	keys, _ := list.([]any)
	for _, key := range keys {
		name, _ := key.(string)
		node.addMember(name)
	}
}

// resolveReference returns the node of a $ref. Only a plain JSON Pointer into the document is analyzed.
func (a *schemaAnalyzer) resolveReference(reference string) *accessNode {
	if node := a.references[reference]; node != nil {
		return node
	}
	node := a.builder.newNode()
	a.references[reference] = node
	fragment, isLocal := strings.CutPrefix(reference, "#")
	pointer, err := strictjson.ParsePointer(fragment)
	node.readsAll = !isLocal || err != nil || strings.Contains(fragment, "%")
	target := a.document
	for _, token := range pointer {
		parent, isObject := target.(map[string]any)
		// An enclosing $id, or id in draft 4, changes the base of the references in the target.
		_, hasLegacyID := parent["id"].(string)
		node.readsAll = node.readsAll || !isObject || parent["$id"] != nil || hasLegacyID
		target = parent[token]
	}
	if !node.readsAll {
		a.fillNode(node, target)
	}
	return node
}
