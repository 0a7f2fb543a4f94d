package store

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// subscribers holds the callbacks to run when an object changes, by the object's key.
type subscribers struct {
	mu    sync.Mutex
	byKey index[types.NamespacedName, *func()]
}

// addCallback subscribes changed, which must not block, to key until cancel is called.
func (s *subscribers) addCallback(key types.NamespacedName, changed func()) (cancel func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey == nil {
		s.byKey = index[types.NamespacedName, *func()]{}
	}
	s.byKey.add(key, &changed)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.byKey.remove(key, &changed)
	}
}

func (s *subscribers) notifyAll(key types.NamespacedName) {
	s.mu.Lock()
	callbacks := slices.Collect(maps.Keys(s.byKey[key]))
	s.mu.Unlock()
	for _, changed := range callbacks {
		(*changed)()
	}
}

func (s *subscribers) listSubscribed() []types.NamespacedName {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.byKey))
}

// filterSubscribed removes the keys that have no subscriber, in place.
func (s *subscribers) filterSubscribed(keys []types.NamespacedName) []types.NamespacedName {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(keys, func(key types.NamespacedName) bool { return len(s.byKey[key]) == 0 })
}
