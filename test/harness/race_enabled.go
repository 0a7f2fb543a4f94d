//go:build race

package harness

func init() { detectsRaces = true }
