package externalhost

import (
	"os"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestDevelopmentClusterTrustsTheCA(t *testing.T) {
	text, err := os.ReadFile("../../hack/values.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var values struct{ Egress struct{ ExtraCAs string } }
	if err := yaml.Unmarshal(text, &values); err != nil {
		t.Fatal(err)
	}
	if values.Egress.ExtraCAs != string(CA()) {
		t.Errorf("egress.extraCAs in hack/values.yaml must be:\n%s", CA())
	}
}
