package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	yamlv3 "go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// Document is one YAML document or JSON value of a file.
type Document struct {
	file   string
	line   int
	text   []byte
	isJSON bool
}

// Position returns where the document starts, as file:line.
func (d Document) Position() string { return fmt.Sprintf("%s:%d", d.file, d.line) }

// SplitDocuments splits the file as a stream of JSON values or, failing that, of YAML documents.
func (f File) SplitDocuments() ([]Document, error) {
	if utilyaml.IsJSONBuffer(f.Text) {
		// YAML can start with a brace too, but not with two values in a row.
		if documents, err := f.splitJSONValues(); err == nil || len(documents) > 1 {
			return documents, err
		}
	}
	if offset := bytes.Index(f.Text, []byte("\r---")); offset >= 0 {
		return nil, fmt.Errorf("%s: kubectl would drop the documents after this one; end lines with LF or CRLF", f.Position(int64(offset)))
	}
	var documents []Document
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(f.Text)))
	for line := 1; ; {
		text, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", f.Name, line, err)
		}
		documents = append(documents, Document{file: f.Name, line: line, text: text})
		line += bytes.Count(text, []byte("\n")) + 1
	}
}

func (f File) splitJSONValues() ([]Document, error) {
	var documents []Document
	decoder := jsontext.NewDecoder(bytes.NewBuffer(f.Text))
	for line, countedOffset := 1, 0; ; {
		value, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return documents, f.JSONError(err)
		}
		end := int(decoder.InputOffset())
		start := end - len(value)
		line, countedOffset = line+bytes.Count(f.Text[countedOffset:start], []byte("\n")), start
		documents = append(documents, Document{f.Name, line, f.Text[start:end], true})
	}
}

// JSONError prefixes err, which came from decoding the file's text, with its position.
func (f File) JSONError(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%s: invalid JSON: %w", f.Position(syntax.ByteOffset), syntax.Err)
	}
	return fmt.Errorf("%s: %w", f.Name, err)
}

// ToJSON converts the document as kubectl does. Where kubectl would drop all but the last value of a duplicate
// key, it returns that same text and an error.
func (d Document) ToJSON() ([]byte, error) {
	if d.isJSON {
		return d.text, nil
	}
	if text, err := yaml.YAMLToJSONStrict(d.text); err == nil {
		return text, nil
	}
	// Pad the document, so that line numbers in errors refer to the file.
	padded := append(bytes.Repeat([]byte("\n"), d.line-1), d.text...)
	text, err := yaml.YAMLToJSON(padded)
	if err == nil {
		// Unlike the strict reader, this one lets a key override that of a merged anchor.
		err = yamlv3.Unmarshal(padded, new(any))
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", d.file, err)
	}
	return text, err
}
