package methodoverride

import (
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"
	"testing"
)

const (
	formType      = "application/x-www-form-urlencoded"
	jsonType      = "application/json"
	multipartType = "multipart/form-data; boundary=-xx"
)

// scanBody scans body in chunks of chunkSize bytes, and returns the bytes that may be forwarded.
func scanBody(header map[string][]string, body string, chunkSize int) (accepted string, err error) {
	scanner, err := NewScanner(header)
	if scanner == nil {
		return body, err
	}
	length := 0
	for chunk := range slices.Chunk([]byte(body), chunkSize) {
		if err := scanner.ScanChunk(chunk); err != nil {
			return body[:length], err
		}
		length += len(chunk)
	}
	return body, nil
}

func newHeader(contentType string) map[string][]string {
	return map[string][]string{"Content-Type": {contentType}}
}

// newMultipartBody returns a file with content, and then a part with the given headers.
func newMultipartBody(content, headers string) string {
	return "---xx\r\nContent-Disposition: form-data; name=\"file\"; filename=\"_method.rb\"\r\n\r\n" + content +
		"\r\n---xx\r\n" + headers + "\r\n\r\nDELETE\r\n---xx--\r\n"
}

func TestScannerFindsTheFieldBeforeItsValue(t *testing.T) {
	const disposition = "Content-Disposition: form-data; "
	for name, c := range map[string]struct {
		contentType, body string
		expected          error
	}{
		"form":                     {formType, "a=b&_method=DELETE", ErrOverride},
		"form with semicolons":     {formType, "a=%;_method=DELETE", ErrOverride},
		"form with escapes":        {formType, "%5f%4Dethod=DELETE", ErrOverride},
		"form with PHP's names":    {formType, "+.method%00%zz=DELETE", ErrOverride},
		"form with Rack's names":   {formType, "[_method]=DELETE", ErrOverride},
		"form with an empty type":  {"", "_method=DELETE", ErrOverride},
		"form control":             {formType, "method=DELETE&payment_method=a&a[_method]=b&c=_method=d&_methods=e", nil},
		"JSON":                     {jsonType, `{"a":["}\"\\",{}], "_method" : "DELETE"}`, ErrOverride},
		"JSON with escapes":        {jsonType, `{"\u005fmetho\u0064":"DELETE"}`, ErrOverride},
		"JSON in a parameter":      {"text/plain; a=+json", `{"_method":"DELETE"}`, ErrOverride},
		"JSON control":             {jsonType, `{"method":"DELETE","a":{"_method":1},"b":"_method","c":"\",\"_method\":"}`, nil},
		"other type":               {"application/octet-stream", "_method=DELETE", nil},
		"multipart":                {multipartType, newMultipartBody("\x00", disposition+`name="_method"`), ErrOverride},
		"multipart, unquoted":      {multipartType, newMultipartBody("", disposition+"name=_method\r\nA: b"), ErrOverride},
		"multipart, escaped":       {multipartType, newMultipartBody("", disposition+`name="_met\hod"`), ErrOverride},
		"multipart, continued":     {multipartType, newMultipartBody("", disposition+"name=\"_met\r\nhod\""), ErrOverride},
		"multipart, Content-ID":    {multipartType, newMultipartBody("", "\r\nContent-ID: _method"), ErrOverride},
		"multipart, NUL":           {multipartType, newMultipartBody("", disposition+"name=_met\x00a\r\nhod"), errControlCharacter},
		"multipart control":        {multipartType, newMultipartBody("--\n<input name=\"_method\">\x00", disposition+`name="method"`), nil},
		"LF, binary content":       {multipartType, "---xx\nA: b\n\n\x89PNG\r\n\x1a\n\x00=\x1b\r\n\r\n\x00\n---xx--\n", nil},
		"LF, name in the content":  {multipartType, "---xx\nA: b\n\n<input name=\"_method\">\n---xx--\n", nil},
		"LF, name in a header":     {multipartType, "---xx\n\n\x00\n---xx\n" + disposition + "name=_method\n\nDELETE", ErrOverride},
		"LF, after a CRLF part":    {multipartType, "---xx\r\nA: b\r\n\r\n\n---xx\n" + disposition + "name=_method\n\nDELETE", ErrOverride},
		"LF within headers":        {multipartType, newMultipartBody("", "A: \n\n\x00\r\n"+disposition+"name=_method"), ErrOverride},
		"LF, ISO-2022 escape":      {multipartType, newMultipartBody("", "A: \n\n\r\n"+disposition+"name=\"\x1b(B_met\x1b(\\Bhod\""), ErrOverride},
		"LF, delimiter in headers": {multipartType, newMultipartBody("", "A: \n\n\r\n"+disposition+"name=_method; a=---xx"), ErrOverride},
		"part without headers":     {multipartType, "---xx\r\n\r\n\x00\x01\r\n---xx--\r\n", nil},
		"unquoted boundary with =": {"multipart/mixed; boundary=--=_Part_0", "----=_Part_0\r\nA: b\r\n\r\n\x00", nil},
		"single-quoted boundary":   {"multipart/related; boundary='==1=='", "--==1==\nA: b\n\n\x00\n--==1==--\n", nil},
		"boundary with its quotes": {"multipart/related; boundary='==1=='", "--'==1=='\r\nContent-ID: _method\r\n\r\nDELETE", ErrOverride},
		"boundary without quotes":  {"multipart/related; boundary='==1=='", "--==1==\r\nContent-ID: _method\r\n\r\nDELETE", ErrOverride},
		"extended boundary":        {multipartType + "; boundary*=utf-8''b", "", errAmbiguousBoundary},
		"boundary in a value":      {"multipart/mixed; a=boundary; b=c; boundary=d", "", errAmbiguousBoundary},
		"two boundaries":           {multipartType + `; a="boundary=b"`, "", errAmbiguousBoundary},
		"no boundary":              {"multipart/form-data", "", errAmbiguousBoundary},
	} {
		t.Run(name, func(t *testing.T) {
			for chunkSize := 1; chunkSize <= len(c.body)+1; chunkSize++ {
				accepted, err := scanBody(newHeader(c.contentType), c.body, chunkSize)
				if !errors.Is(err, c.expected) || err != nil && strings.Contains(accepted, "DELETE") {
					t.Fatalf("in chunks of %d bytes, accepted %q with the error %v; expected %v", chunkSize, accepted, err, c.expected)
				}
			}
		})
	}
}

func TestBodyIsAFormIfTheServerMayGetNoContentType(t *testing.T) {
	for name, header := range map[string]map[string][]string{
		"no header":           {},
		"underscore":          {"Content_type": {"text/plain"}},
		"named in Connection": {"Content-Type": {"text/plain"}, "Connection": {"content-type"}},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := scanBody(header, "_method=DELETE", 4); !errors.Is(err, ErrOverride) {
				t.Errorf("got %v, expected %v", err, ErrOverride)
			}
		})
	}
}

// FuzzScanner checks that the result does not depend on the chunk size, and that the standard library finds no
// override in the accepted bytes.
func FuzzScanner(f *testing.F) {
	f.Add("a=b&%5Fmethod=DELETE", uint8(3))
	f.Add(`{"a":"\\","\u005fmethod":"DELETE"}`, uint8(1))
	f.Add(newMultipartBody("---x", `name="_method"`), uint8(2))
	f.Fuzz(func(t *testing.T, body string, chunkSize uint8) {
		for _, contentType := range []string{formType, jsonType, multipartType} {
			_, expected := scanBody(newHeader(contentType), body, len(body)+1)
			accepted, err := scanBody(newHeader(contentType), body, int(chunkSize)+1)
			if !errors.Is(err, expected) {
				t.Fatalf("as %s, got %v in chunks, and %v at once", contentType, err, expected)
			}
			var object map[string]json.RawMessage
			form, _ := url.ParseQuery(accepted)
			_ = json.Unmarshal([]byte(accepted), &object)
			if contentType == formType && form.Get("_method") != "" || contentType == jsonType && object["_method"] != nil {
				t.Fatalf("as %s, accepted %q", contentType, accepted)
			}
		}
	})
}
