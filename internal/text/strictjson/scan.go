package strictjson

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// ScanOptions make a decoder accept duplicate keys and unpaired surrogates. Neither changes where a value ends, so
// they are harmless in a value that is skipped.
var ScanOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// ScanValue calls consume, which must read one value, with a decoder of data that has ScanOptions. It rejects trailing
// text, and invalid UTF-8, at which a lenient parser could skip the closing quote of a string.
func ScanValue(data []byte, consume func(*jsontext.Decoder) error) error {
	if !utf8.Valid(data) {
		return errors.New("the text is not valid UTF-8")
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), ScanOptions)
	if err := consume(decoder); err != nil {
		return describeDecodeError(err)
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("there is more text after the JSON value")
	}
	return nil
}

// ReadString reads a key or a string from a decoder of a bytes.Buffer, and rejects an unpaired surrogate. The result
// may share the memory of the buffer.
func ReadString(decoder *jsontext.Decoder) ([]byte, error) {
	quoted, err := decoder.ReadValue()
	switch {
	case err != nil:
		return nil, err
	case quoted.Kind() != '"':
		return nil, errors.New("expected a string")
	case bytes.IndexByte(quoted, '\\') < 0:
		return quoted[1 : len(quoted)-1], nil
	}
	text, err := jsontext.AppendUnquote(nil, quoted)
	if err != nil {
		return nil, fmt.Errorf("%s has an unpaired surrogate", FormatPointer(string(decoder.StackPointer())))
	}
	return text, nil
}
