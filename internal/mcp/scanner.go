package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// scanner reads a JSON document in one pass, and returns its values without copying them. Like its decoder, it rejects
// duplicate keys and, by default, invalid UTF-8.
type scanner struct {
	data    []byte
	decoder *jsontext.Decoder
}

// field binds an object key to the function that reads its value.
type field struct {
	name string
	read func() error
}

func newScanner(data []byte, options ...jsontext.Options) scanner {
	return scanner{data, jsontext.NewDecoder(bytes.NewBuffer(data), options...)}
}

// readDocument reads an object that must be the whole input.
func (s scanner) readDocument(fields ...field) error {
	if err := s.readObject(fields...); err != nil {
		return err
	}
	if _, err := s.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("unexpected data after the JSON object")
	}
	return nil
}

// readObject reads the given fields and skips the others. It rejects a key that differs from a field's name only in
// case, because a case-insensitive parser would use its value.
func (s scanner) readObject(fields ...field) error {
	if err := s.expectToken('{', "an object"); err != nil {
		return err
	}
	for {
		key, err := s.decoder.ReadToken()
		if err != nil || key.Kind() == '}' {
			return err
		}
		if err := s.readMember(key.String(), fields); err != nil {
			return err
		}
	}
}

func (s scanner) readMember(key string, fields []field) error {
	for _, f := range fields {
		if !strings.EqualFold(key, f.name) {
			continue
		}
		if key != f.name {
			return fmt.Errorf("the key %q differs from %q only in case", key, f.name)
		}
		if s.decoder.PeekKind() == 'n' && key != "id" {
			break
		}
		return f.read()
	}
	return s.decoder.SkipValue()
}

func (s scanner) expectToken(kind jsontext.Kind, expected string) error {
	token, err := s.decoder.ReadToken()
	if err == nil && token.Kind() != kind {
		return s.newTypeError(expected)
	}
	return err
}

func (s scanner) newTypeError(expected string) error {
	if pointer := s.decoder.StackPointer(); pointer != "" {
		return fmt.Errorf("%s must be %s", pointer, expected)
	}
	return fmt.Errorf("the message must be %s", expected)
}

func (s scanner) bindRaw(name string, target *jsontext.Value) field {
	return field{name, func() error {
		value, err := s.decoder.ReadValue()
		end := int(s.decoder.InputOffset())
		*target = s.data[end-len(value) : end : end]
		return err
	}}
}

func (s scanner) bindString(name string, target *string) field {
	return field{name, func() error {
		token, err := s.decoder.ReadToken()
		if err != nil {
			return err
		}
		if token.Kind() != '"' {
			return s.newTypeError("a string")
		}
		*target = token.String()
		return nil
	}}
}

func (s scanner) bindBool(name string, target *bool) field {
	return field{name, func() error {
		token, err := s.decoder.ReadToken()
		if err != nil {
			return err
		}
		if token.Kind() != 't' && token.Kind() != 'f' {
			return s.newTypeError("true or false")
		}
		*target = token.Bool()
		return nil
	}}
}

// appendQuoted appends text to dst as a JSON string. Invalid UTF-8 is replaced with U+FFFD, so the error is ignored.
func appendQuoted(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}

// removeLineBreaks returns the valid JSON value without line breaks, which would end an event or a stdio message. In
// valid JSON they occur only as white space between tokens.
func removeLineBreaks(value []byte) []byte {
	for _, lineBreak := range []byte("\n\r") {
		if bytes.IndexByte(value, lineBreak) >= 0 {
			value = bytes.ReplaceAll(value, []byte{lineBreak}, nil)
		}
	}
	return value
}
