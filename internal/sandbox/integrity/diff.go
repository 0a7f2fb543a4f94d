package integrity

import (
	"maps"
	"reflect"
	"slices"
)

// operation is how a value of the admitted pod differs from that of the built pod.
type operation string

const (
	added   operation = "added"
	changed operation = "changed"
	removed operation = "removed"
)

// mutation is one difference between the built and the admitted pod.
type mutation struct {
	operation operation
	path      path
	// value is the admitted pod's value, or nil if it was removed.
	value any
}

// listKeys maps each list whose items are compared individually to the field that identifies an item. A list of
// strings has the empty key. Any other list is compared as one value.
var listKeys = map[string]string{
	"containers": "name", "initContainers": "name", "env": "name", "volumes": "name", "volumeMounts": "mountPath",
	"sysctls": "name", "schedulingGates": "name", "finalizers": "",
}

// stringMaps are the fields whose keys are written in brackets.
var stringMaps = []string{"labels", "annotations", "nodeSelector", "limits", "requests", "overhead"}

// diffObjects returns the mutations between two JSON objects at parent, either of which may be nil.
func diffObjects(parent path, built, admitted map[string]any) (mutations []mutation) {
	for _, name := range listSortedKeys(built, admitted) {
		child := parent.appendSegment(segment{name: name, isKey: slices.Contains(stringMaps, parent.lastField())})
		mutations = append(mutations, diffValues(child, built[name], admitted[name])...)
	}
	return mutations
}

// diffValues descends into added and removed objects too, so that each field has its own path.
func diffValues(fieldPath path, built, admitted any) []mutation {
	builtObject, isBuiltObject := built.(map[string]any)
	admittedObject, isAdmittedObject := admitted.(map[string]any)
	builtList, isBuiltList := built.([]any)
	admittedList, isAdmittedList := admitted.([]any)
	key, isKeyed := listKeys[fieldPath.lastField()]
	switch {
	case (isBuiltObject || built == nil) && (isAdmittedObject || admitted == nil):
		return diffObjects(fieldPath, builtObject, admittedObject)
	case isKeyed && (isBuiltList || built == nil) && (isAdmittedList || admitted == nil):
		return diffLists(fieldPath, groupByKey(builtList, key), groupByKey(admittedList, key))
	case reflect.DeepEqual(built, admitted):
		return nil
	case built == nil:
		return []mutation{{added, fieldPath, admitted}}
	case admitted == nil:
		return []mutation{{removed, fieldPath, nil}}
	}
	return []mutation{{changed, fieldPath, admitted}}
}

// diffLists returns one mutation for each added or removed item, and descends into the others.
func diffLists(parent path, built, admitted map[string][]any) (mutations []mutation) {
	for _, key := range listSortedKeys(built, admitted) {
		fieldPath, builtItems, admittedItems := parent.appendSegment(segment{name: key, isKey: true}), built[key], admitted[key]
		switch {
		case len(builtItems) == 0:
			mutations = append(mutations, mutation{added, fieldPath, admittedItems[0]})
		case len(admittedItems) == 0:
			mutations = append(mutations, mutation{removed, fieldPath, nil})
		case len(builtItems) != len(admittedItems):
			// A later environment variable overrides an earlier one of the same name.
			mutations = append(mutations, mutation{changed, fieldPath, admittedItems})
		default:
			for index := range builtItems {
				mutations = append(mutations, diffValues(fieldPath, builtItems[index], admittedItems[index])...)
			}
		}
	}
	return mutations
}

func groupByKey(items []any, key string) map[string][]any {
	groups := map[string][]any{}
	for _, item := range items {
		identifier := item
		if object, ok := item.(map[string]any); ok {
			identifier = object[key]
		}
		name, _ := identifier.(string)
		groups[name] = append(groups[name], item)
	}
	return groups
}

func listSortedKeys[V any](first, second map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(first)), maps.Keys(second))
	slices.Sort(keys)
	return slices.Compact(keys)
}
