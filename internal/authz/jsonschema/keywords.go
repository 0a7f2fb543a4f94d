package jsonschema

// Trait is a set of properties of a JSON Schema keyword. Code that walks a schema document selects keywords by trait,
// so that the keywords are listed only in this file.
type Trait uint16

// The shape of the keyword's value.
const (
	// HoldsSubschemas means that the value is a schema or a list of schemas.
	HoldsSubschemas Trait = 1 << iota
	// HoldsSubschemaMap means that the value maps names to schemas.
	HoldsSubschemaMap
	// HoldsNameMap means that the value maps property names to lists of property names.
	HoldsNameMap
	// HoldsInstance means that the value is arbitrary JSON, whose keys are not keywords.
	HoldsInstance
	// HoldsSet means that the value can be a list whose order has no meaning.
	HoldsSet

	// The part of a value that the keyword reads. With none of these traits, it may read the whole value.

	// Annotation means that the keyword reads nothing, and so never fails validation.
	Annotation
	// Shallow means that the keyword reads at most a scalar, or the type or length of an array.
	Shallow
	// ReadsAllKeys means that the keyword reads the keys of an object, but not their values.
	ReadsAllKeys
	// AppliesInPlace means that the keyword's subschemas apply to the same value as the schema that contains it.
	AppliesInPlace
	// AppliesToItems means that the keyword's subschemas apply to the items of an array.
	AppliesToItems
	// AppliesToOtherProperties means that the keyword's subschema applies to properties that the schema does not name.
	AppliesToOtherProperties
	// AppliesPerProperty means that each entry of the keyword's value concerns the properties that its key matches.
	AppliesPerProperty

	// The role of the keyword.

	// Documentation marks text and examples for readers.
	Documentation
	// Structural marks a keyword that identifies, stores or refers to a schema.
	Structural
	// ExtendsProperties marks a keyword that can declare properties beyond those under "properties".
	ExtendsProperties
	// Legacy marks a keyword that draft 2019-09 replaced.
	Legacy
)

var keywordTraits = map[string]Trait{
	"$anchor":     Structural | Annotation,
	"$defs":       Structural | Annotation | HoldsSubschemaMap,
	"$id":         Structural, // It changes the meaning of references, so it is not an Annotation.
	"$ref":        Structural | ExtendsProperties,
	"$schema":     Structural | Annotation,
	"definitions": Structural | Annotation | HoldsSubschemaMap,

	"$comment":    Annotation | Documentation,
	"default":     Annotation | HoldsInstance,
	"deprecated":  Annotation,
	"description": Annotation | Documentation,
	"examples":    Annotation | Documentation,
	"title":       Annotation | Documentation,

	"allOf": HoldsSubschemas | AppliesInPlace | ExtendsProperties,
	"anyOf": HoldsSubschemas | AppliesInPlace | ExtendsProperties,
	"oneOf": HoldsSubschemas | AppliesInPlace | ExtendsProperties,
	"not":   HoldsSubschemas | AppliesInPlace,
	"if":    HoldsSubschemas | AppliesInPlace,
	"then":  HoldsSubschemas | AppliesInPlace,
	"else":  HoldsSubschemas | AppliesInPlace,

	"const": HoldsInstance,
	"enum":  HoldsSet,
	"type":  HoldsSet | Shallow,

	"exclusiveMaximum": Shallow,
	"exclusiveMinimum": Shallow,
	"maximum":          Shallow,
	"minimum":          Shallow,
	"multipleOf":       Shallow,

	"format":    Shallow,
	"maxLength": Shallow,
	"minLength": Shallow,
	"pattern":   Shallow,

	"contains":         HoldsSubschemas | AppliesToItems,
	"items":            HoldsSubschemas | AppliesToItems,
	"prefixItems":      HoldsSubschemas | AppliesToItems,
	"unevaluatedItems": HoldsSubschemas | AppliesToItems,
	"maxContains":      Shallow,
	"maxItems":         Shallow,
	"minContains":      Shallow,
	"minItems":         Shallow,
	"uniqueItems":      0,

	"additionalProperties":  HoldsSubschemas | AppliesToOtherProperties | ExtendsProperties,
	"unevaluatedProperties": HoldsSubschemas | AppliesToOtherProperties,
	"properties":            HoldsSubschemaMap | AppliesPerProperty,
	"patternProperties":     HoldsSubschemaMap | AppliesPerProperty | ExtendsProperties,
	"dependentSchemas":      HoldsSubschemaMap | AppliesPerProperty,
	"dependentRequired":     HoldsNameMap | AppliesPerProperty,
	"dependencies":          HoldsSubschemaMap | HoldsNameMap | Legacy,
	"propertyNames":         HoldsSubschemas | ReadsAllKeys,
	"maxProperties":         ReadsAllKeys,
	"minProperties":         ReadsAllKeys,
	"required":              HoldsSet,
}

// HasTrait reports whether keyword has at least one of traits. An unknown keyword has none.
func HasTrait(keyword string, traits Trait) bool { return keywordTraits[keyword]&traits != 0 }

// IsSupportedKeyword reports whether keyword is in the table and is not Legacy.
func IsSupportedKeyword(keyword string) bool {
	traits, found := keywordTraits[keyword]
	return found && traits&Legacy == 0
}
