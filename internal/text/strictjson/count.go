package strictjson

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// CountValues counts the keys and values in data, which can take a hundred times their length in memory once parsed. It
// stops at limit+1, or at the first syntax error.
func CountValues(data []byte, limit int) (count int) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true))
	for count <= limit {
		token, err := decoder.ReadToken()
		if err != nil {
			break
		}
		if kind := token.Kind(); kind != '}' && kind != ']' {
			count++
		}
	}
	return count
}

// HasMoreValues reports whether data has more than limit keys and values.
func HasMoreValues(data []byte, limit int) bool {
	return len(data) > limit && EstimateMaxValues(data) > limit && CountValues(data, limit) > limit
}

// EstimateMaxValues returns an upper bound on the keys and values in data, much faster than CountValues. Each one except
// the first follows a delimiter.
func EstimateMaxValues(data []byte) int {
	count := 1
	for _, delimiter := range []byte("{[,:") {
		count += bytes.Count(data, []byte{delimiter})
	}
	return count
}
