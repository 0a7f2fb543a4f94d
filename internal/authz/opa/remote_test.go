package opa

import (
	"strings"
	"testing"
)

func TestInvalidURLErrorOmitsTheQuery(t *testing.T) {
	_, err := newRemoteEngine("https://opa:bad/v1/data/sallyport?token=hunter2", "")
	if err == nil || !strings.Contains(err.Error(), "invalid port") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("newRemoteEngine returned %v, expected an error that names the invalid port and omits the token", err)
	}
}
