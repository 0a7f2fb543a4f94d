// Package printer writes the CLI's output: JSON and YAML, tables, and detail views for a terminal. It escapes text
// that an agent can control, so that the text cannot act as a terminal escape sequence.
package printer

import (
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"sallyport.dev/sallyport/internal/cli/yamltext"
	"sallyport.dev/sallyport/internal/text/sanitize"
)

// TimeLayout is RFC 3339 with milliseconds, which has a fixed width.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"

// Format is the value of --output. It implements pflag.Value.
type Format string

// The output formats. Text, the default, is human-readable.
const (
	Text Format = ""
	JSON Format = "json"
	YAML Format = "yaml"
)

func (f *Format) String() string { return string(*f) }

// Type returns the flag's type name for the help text.
func (f *Format) Type() string { return "format" }

// Set parses name, which must be json or yaml.
func (f *Format) Set(name string) error {
	if *f = Format(name); *f != JSON && *f != YAML {
		return errors.New("must be json or yaml")
	}
	return nil
}

var marshalOptions = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false), json.FormatNilSliceAsNull(false))

// PrintValue writes value to out as one line of JSON or as one YAML document.
func PrintValue(out io.Writer, format Format, value any) error {
	text, err := json.Marshal(value, marshalOptions)
	if err != nil {
		return fmt.Errorf("failed to encode the output: %w", err)
	}
	return printEncoded(out, format, text)
}

// PrintEach writes values to out as a stream of JSON lines or YAML documents.
func PrintEach[T any](out io.Writer, format Format, values []T) error {
	for _, value := range values {
		if err := PrintValue(out, format, value); err != nil {
			return err
		}
	}
	return nil
}

// printEncoded is PrintValue for a value that is already encoded as compact JSON.
func printEncoded(out io.Writer, format Format, text []byte) (err error) {
	if format != YAML {
		_, err = fmt.Fprintln(out, sanitize.EscapeLine(string(text)))
		return err
	}
	if text, err = yamltext.FromJSON(text); err != nil {
		return fmt.Errorf("failed to convert the output to YAML: %w", err)
	}
	_, err = fmt.Fprintf(out, "---\n%s", text)
	return err
}

// FormatCount returns count followed by noun in the singular or plural, such as "1 call" or "1,200 calls".
func FormatCount(count int, noun string) string {
	return humanize.Comma(int64(count)) + " " + english.PluralWord(count, noun, "")
}
