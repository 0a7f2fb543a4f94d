package jsonschema

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"sallyport.dev/sallyport/internal/authz/pattern"
	"sallyport.dev/sallyport/internal/authz/sizedcache"
	"sallyport.dev/sallyport/internal/text/strictjson"
)

const (
	// MaxBytes limits the size of a schema's JSON source.
	MaxBytes = 256 << 10
	// CacheBytes limits the compiled schemas that a process retains.
	CacheBytes = 64 << 20

	// A schema is compiled under largeCompileMu if its source or its estimated cost exceeds these.
	smallSourceBytes, smallCompiledBytes = 16 << 10, 1 << 20

	schemaURL = "sallyport:///schema"
)

type digest = [sha256.Size]byte

var (
	// compiledSchemas holds the only lasting references to compiled schemas.
	compiledSchemas = sizedcache.New[digest, *compiledSchema](CacheBytes)
	// largeCompileMu bounds the temporary memory of concurrent compilations.
	largeCompileMu sync.Mutex
)

type compiledSchema struct {
	root     *jsonschema.Schema
	document any
	bytes    int
	// rootSchemas are the subschemas that can apply to the top-level value.
	rootSchemas []*jsonschema.Schema
}

// Compile compiles the schema in raw, which it retains and which must not change afterwards. It never loads a file or a
// URL.
func Compile(raw []byte) (*Schema, error) {
	s := &Schema{raw: raw, digest: sha256.Sum256(raw)}
	compiled, err := s.loadCompiled()
	if err != nil {
		return nil, err
	}
	if compiled.root.Types != nil {
		s.types = compiled.root.Types.ToStrings()
	}
	return s, nil
}

// EstimateBytes returns the memory that Compile would take for raw, without compiling it.
func EstimateBytes(raw []byte) (int, error) {
	if compiled, found := compiledSchemas.Get(sha256.Sum256(raw)); found {
		return compiled.bytes, nil
	}
	_, bytes, err := parseDocument(raw)
	return bytes, err
}

// loadOrReject is loadCompiled for a schema that Compile returned. Whether a $ref to an $id outside any subschema resolves
// depends on map order in the compiler, so compiling can fail the second time. The result then rejects every value.
func (s *Schema) loadOrReject() *compiledSchema {
	compiled, err := s.loadCompiled()
	if err != nil {
		return &compiledSchema{root: &jsonschema.Schema{Bool: new(false)}, document: false}
	}
	return compiled
}

// loadCompiled returns the compiled schema from the cache, and compiles it on a miss.
func (s *Schema) loadCompiled() (*compiledSchema, error) {
	if compiled, found := compiledSchemas.Get(s.digest); found {
		return compiled, nil
	}
	if len(s.raw) <= smallSourceBytes {
		document, bytes, err := parseDocument(s.raw)
		if err != nil {
			return nil, err
		}
		if bytes <= smallCompiledBytes {
			return s.compileDocument(document, bytes)
		}
	}
	largeCompileMu.Lock()
	defer largeCompileMu.Unlock()
	if compiled, found := compiledSchemas.Get(s.digest); found {
		return compiled, nil
	}
	document, bytes, err := parseDocument(s.raw)
	if err != nil {
		return nil, err
	}
	return s.compileDocument(document, bytes)
}

func parseDocument(raw []byte) (document any, compiledBytes int, err error) {
	if len(raw) > MaxBytes {
		return nil, 0, fmt.Errorf("the schema is over %d KiB", MaxBytes>>10)
	}
	if document, err = strictjson.Parse(raw); err != nil {
		return nil, 0, err
	}
	compiledBytes, err = estimateCompiledBytes(document, len(raw))
	return document, compiledBytes, err
}

// compileDocument compiles document, and adds the result to the cache with a size of bytes.
func (s *Schema) compileDocument(document any, bytes int) (*compiledSchema, error) {
	engine := regexpEngine{patterns: map[string]*pattern.Pattern{}}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(nil)
	compiler.UseRegexpEngine(engine.compilePattern)
	compiler.AssertFormat()
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, err
	}
	root, err := compiler.Compile(schemaURL)
	if err != nil {
		return nil, simplifyCompileError(err)
	}
	engine.patterns = nil
	if countSteps(root, nil) > MaxSteps {
		return nil, fmt.Errorf("checking any value against the schema takes over %d steps; use fewer references and alternatives", MaxSteps)
	}
	// A nil value matches no branch that describes an object, so expandApplicable returns every branch.
	compiled := &compiledSchema{root, document, bytes, expandApplicable([]*jsonschema.Schema{root}, nil)}
	compiledSchemas.Add(s.digest, compiled, bytes)
	return compiled, nil
}

// regexpEngine compiles each distinct pattern of one schema once.
type regexpEngine struct {
	// patterns is nil once the schema is compiled. The validator then calls the engine only to assert
	// "format": "regex" on a value, and discards the result.
	patterns map[string]*pattern.Pattern
}

func (e *regexpEngine) compilePattern(source string) (jsonschema.Regexp, error) {
	if e.patterns == nil {
		_, err := pattern.EstimateBytes(source)
		return nil, err
	}
	if e.patterns[source] == nil {
		compiled, err := pattern.Compile(source)
		if err != nil {
			return nil, err
		}
		e.patterns[source] = compiled
	}
	return e.patterns[source], nil
}

// simplifyCompileError rewrites an error of the compiler for the schema's author, without internal URLs.
func simplifyCompileError(err error) error {
	if load, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return fmt.Errorf("the schema refers to %s; only references within the schema are allowed", strictjson.FormatValue(load.URL))
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if cause, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			// The text is copied, so that a retained error does not keep the tree of causes alive.
			return errors.New("not a JSON Schema: " + selectDeepestFailure(cause).Error())
		}
	}
	return errors.New(strings.ReplaceAll(err.Error(), schemaURL, ""))
}
