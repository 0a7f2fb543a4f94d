// Command apidoc writes the API reference to standard output, from the generated CRDs.
package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/config"
)

const preamble = `# API reference

<!-- make generate writes this page from the comments in api/v1alpha1. -->

Every kind is in ` + "`sallyport.dev/v1alpha1`" + `, and ` + "`kubectl explain`" + ` shows the same text. A field marked * is
required where its parent is given.
`

func main() {
	files, err := fs.Glob(config.CRDs, "crd/*")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(preamble)
	described := describedObjects{}
	for _, file := range files {
		var crd apiextensionsv1.CustomResourceDefinition
		manifest, err := config.CRDs.ReadFile(file)
		if err == nil {
			err = yaml.Unmarshal(manifest, &crd)
		}
		if err != nil {
			log.Fatal(err)
		}
		kind, schema := crd.Spec.Names.Kind, crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		fmt.Printf("\n## %s\n\n%s See [its page](kinds/%s.md).\n\n| Field | Type | Description |\n|---|---|---|\n", kind, formatTableCell(schema.Description), strings.ToLower(kind))
		for _, part := range []string{"spec", "status"} {
			described.printFields(kind, part, schema.Properties[part])
		}
	}
}

// describedObjects maps the JSON of an object's properties to the field path at which they were first described.
type describedObjects map[string]string

func (d describedObjects) printFields(kind, path string, object apiextensionsv1.JSONSchemaProps) {
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		field, fieldPath := object.Properties[name], path+"."+name
		inner, innerPath := field, fieldPath
		if field.Items != nil {
			inner, innerPath = *field.Items.Schema, fieldPath+"[]"
		}
		required, description := "", formatTableCell(field.Description)
		if slices.Contains(object.Required, name) {
			required = " *"
		}
		if typeName, isKubernetesType := findKubernetesType(inner); isKubernetesType {
			description, inner.Properties = description+" The type is Kubernetes' own "+typeName+".", nil
		}
		schemaKey, _ := json.Marshal(inner.Properties) // It cannot fail, since the schema was decoded from YAML.
		firstPath, repeated := d[string(schemaKey)]
		if repeated = repeated && len(inner.Properties) > 1; repeated {
			description += " Its fields are those of " + firstPath + "."
		}
		fmt.Printf("| `%s`%s | %s | %s |\n", fieldPath, required, formatType(field), description)
		if !repeated {
			d[string(schemaKey)] = kind + "'s `" + innerPath + "`"
			d.printFields(kind, innerPath, inner)
		}
	}
}

// findKubernetesType returns the name of the Kubernetes type that object is, which it recognizes by one field.
func findKubernetesType(object apiextensionsv1.JSONSchemaProps) (string, bool) {
	for field, name := range map[string]string{"matchLabels": "LabelSelector", "lastTransitionTime": "Condition", "tolerationSeconds": "Toleration"} {
		if _, ok := object.Properties[field]; ok {
			return name, true
		}
	}
	return "", false
}

func formatType(field apiextensionsv1.JSONSchemaProps) string {
	switch {
	case field.Items != nil:
		return "list of " + formatType(*field.Items.Schema)
	case len(field.Enum) > 0:
		var values []string
		for _, value := range field.Enum {
			values = append(values, strings.ReplaceAll(string(value.Raw), `"`, "`"))
		}
		return strings.Join(values, ", ")
	case field.XIntOrString:
		return "quantity"
	}
	return field.Type
}

func formatTableCell(text string) string {
	return strings.NewReplacer("|", `\|`, "*", `\*`).Replace(strings.Join(strings.Fields(text), " "))
}
