package manifest

import (
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// ParseKey parses name, which is NAME or NAMESPACE/NAME. defaultNamespace applies to the first form.
func ParseKey(name, defaultNamespace string) types.NamespacedName {
	if namespace, unqualified, found := strings.Cut(name, "/"); found {
		return types.NamespacedName{Namespace: namespace, Name: unqualified}
	}
	return types.NamespacedName{Namespace: defaultNamespace, Name: name}
}
