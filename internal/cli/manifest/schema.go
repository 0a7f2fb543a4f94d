package manifest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/api/meta"
	metavalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/storage/names"
	"sigs.k8s.io/yaml"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/config"
)

// crdValidator validates objects against a CRD with the API server's own code.
type crdValidator struct {
	namespaced bool
	structural *schema.Structural
	openAPI    validation.SchemaValidator
	rules      *cel.Validator
}

var validators sync.Map // kind → func() (*crdValidator, error)

// getValidator compiles the CRD of kind on first use, because compilation takes most of the time of sallyport check.
func getValidator(kind string) (*crdValidator, error) {
	once, _ := validators.LoadOrStore(kind, sync.OnceValues(func() (*crdValidator, error) { return compileValidator(kind) }))
	return once.(func() (*crdValidator, error))()
}

func compileValidator(kind string) (*crdValidator, error) {
	resource, _ := meta.UnsafeGuessKindToResource(v1alpha1.GroupVersion.WithKind(kind))
	text, err := config.CRDs.ReadFile(fmt.Sprintf("crd/%s_%s.yaml", resource.Group, resource.Resource))
	if err != nil {
		return nil, err
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(text, &crd); err != nil {
		return nil, err
	}
	var properties apiextensions.JSONSchemaProps
	err = apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(crd.Spec.Versions[0].Schema.OpenAPIV3Schema, &properties, nil)
	if err != nil {
		return nil, err
	}
	d := &crdValidator{namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped}
	if d.structural, err = schema.NewStructural(&properties); err != nil {
		return nil, err
	}
	if d.openAPI, _, err = validation.NewSchemaValidator(&properties); err != nil {
		return nil, err
	}
	(&schema.Visitor{Structural: dropTransitionRules}).Visit(d.structural)
	d.rules = cel.NewValidator(d.structural, true, celconfig.PerCallLimit)
	return d, nil
}

// dropTransitionRules removes the CEL rules that run only on an update, to avoid compiling them.
func dropTransitionRules(s *schema.Structural) (changed bool) {
	s.XValidations = slices.DeleteFunc(s.XValidations, func(rule apiextensionsv1.ValidationRule) bool {
		return rule.OptionalOldSelf == nil && strings.Contains(rule.Rule, "oldSelf")
	})
	return true
}

// validateCreate defaults and validates object as the API server does on a create with strict field validation.
func (d *crdValidator) validateCreate(ctx context.Context, object map[string]any, namespace string) field.ErrorList {
	metadata, _, unknown, err := objectmeta.GetObjectMetaWithOptions(object, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	if err != nil {
		return field.ErrorList{field.Invalid(field.NewPath("metadata"), field.OmitValueType{}, err.Error())}
	}
	if metadata == nil {
		return field.ErrorList{field.Required(field.NewPath("metadata", "name"), "")}
	}
	unknown = append(unknown, pruning.PruneWithOptions(object, d.structural, true, schema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})...)
	var errs field.ErrorList
	for _, path := range unknown {
		errs = append(errs, field.Forbidden(field.NewPath(path), "unknown field"))
	}
	delete(object, "status")
	defaulting.PruneNonNullableNullsWithoutDefaults(object, d.structural)
	defaulting.Default(object, d.structural)

	switch {
	case !d.namespaced:
		metadata.Namespace = ""
	case metadata.Namespace == "":
		metadata.Namespace = namespace
	}
	if metadata.Name == "" && metadata.GenerateName != "" {
		metadata.Name = names.SimpleNameGenerator.GenerateName(metadata.GenerateName)
	}
	errs = append(errs, metavalidation.ValidateObjectMeta(metadata, d.namespaced, metavalidation.NameIsDNSSubdomain, field.NewPath("metadata"))...)
	if err := objectmeta.SetObjectMeta(object, metadata); err != nil {
		return append(errs, field.InternalError(field.NewPath("metadata"), err))
	}
	errs = append(errs, validation.ValidateCustomResource(nil, object, d.openAPI)...)
	errs = append(errs, listtype.ValidateListSetsAndMaps(nil, d.structural, object)...)
	if len(errs) == 0 {
		errs, _ = d.rules.Validate(ctx, nil, d.structural, object, nil, celconfig.RuntimeCELCostBudget)
	}
	return errs
}
