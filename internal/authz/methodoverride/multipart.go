package methodoverride

import (
	"bytes"
	"errors"
	"regexp"
	"strings"
)

var (
	errAmbiguousBoundary = errors.New("the multipart Content-Type must have exactly one boundary parameter, without spaces or escapes")
	errControlCharacter  = errors.New("a header of the multipart body contains a control character")

	// boundaryPattern matches a Content-Type from its boundary parameter on. The value has the characters of RFC 2046,
	// except for the space and the comma, at which some parsers stop. Clients omit the quotes even if it contains "=".
	boundaryPattern = regexp.MustCompile(`^boundary=(?:"([\w'()+./:=?-]{1,70})"|([\w'()+./:=?-]{1,70}))[ \t]*(?:;|$)`)
	// boundaryNamePattern matches whatever a parser could take for a boundary parameter, including those of RFC 2231.
	boundaryNamePattern = regexp.MustCompile(`(?i)boundary\s*[=*]`)
)

// multipartScanner scans the headers of each part, and skips its content. Multipart parsers differ in many details, so
// it assumes the most permissive one: a header block starts at any occurrence of the delimiter, even within a line, and
// any parameter or header value may be the part's name.
type multipartScanner struct {
	delimiter []byte
	// tail is the end of the previous chunks, in which a delimiter may have started.
	tail []byte

	inDelimiterLine, inHeaders bool
	// lastBytes holds the last four bytes since the delimiter, and headerLength counts those since the delimiter's line.
	lastBytes    uint32
	headerLength int
	// mayBeContent is true after an empty line that ends the headers for PHP and most parsers, but not for Rack, which
	// reads on to CRLF CRLF. The part has LF line endings, or no headers.
	mayBeContent bool
	// hasDeferredMatch is true if the name occurred while mayBeContent was true. It is an override only if CRLF CRLF follows.
	hasDeferredMatch bool
	// inCharsetEscape is true within an ISO 2022 escape sequence, such as ESC ( B.
	inCharsetEscape bool
	name            nameMatcher
}

// newMultipartScanners returns a scanner for each delimiter that a server could derive from contentType. It requires
// that the first and the last "boundary" parameter are the same one, since PHP uses the first and Rack the last.
func newMultipartScanners(contentType string) ([]formatScanner, error) {
	before, _, _ := strings.Cut(contentType, "boundary")
	match := boundaryPattern.FindStringSubmatch(contentType[len(before):])
	if match == nil || !strings.HasSuffix(strings.TrimRight(before, " \t"), ";") || len(boundaryNamePattern.FindAllString(contentType, 2)) != 1 {
		return nil, errAmbiguousBoundary
	}
	boundary := match[1] + match[2]
	scanners := []formatScanner{&multipartScanner{delimiter: []byte("--" + boundary)}}
	// Google's servers remove single quotes, which PHP and Rack keep.
	if last := len(boundary) - 1; last > 1 && boundary[0] == '\'' && boundary[last] == '\'' {
		scanners = append(scanners, &multipartScanner{delimiter: []byte("--" + boundary[1:last])})
	}
	return scanners, nil
}

func (s *multipartScanner) scanChunk(chunk []byte) error {
	for len(chunk) > 0 {
		length, found := s.findDelimiterEnd(chunk)
		if err := s.scanHeaders(chunk[:length]); err != nil {
			return err
		}
		// The tail is kept after a match too, since occurrences can overlap.
		maxTailLength := len(s.delimiter) - 1
		s.tail = append(s.tail, chunk[max(0, length-maxTailLength):length]...)
		s.tail = append(s.tail[:0], s.tail[max(0, len(s.tail)-maxTailLength):]...)
		if chunk = chunk[length:]; found {
			s.inDelimiterLine, s.inHeaders, s.mayBeContent = true, true, false
			s.lastBytes, s.headerLength = 0, 0
		}
	}
	return nil
}

// findDelimiterEnd returns the offset in chunk at which the next delimiter ends, or the length of chunk.
func (s *multipartScanner) findDelimiterEnd(chunk []byte) (offset int, found bool) {
	tailLength := len(s.tail)
	s.tail = append(s.tail, chunk[:min(len(chunk), len(s.delimiter)-1)]...)
	index := bytes.Index(s.tail, s.delimiter)
	if s.tail = s.tail[:tailLength]; index >= 0 {
		return index + len(s.delimiter) - tailLength, true
	}
	if index := bytes.Index(chunk, s.delimiter); index >= 0 {
		return index + len(s.delimiter), true
	}
	return len(chunk), false
}

// scanHeaders scans the bytes of data that belong to the current header block, if one is open.
func (s *multipartScanner) scanHeaders(data []byte) error {
	for index := 0; s.inHeaders && index < len(data); index++ {
		if err := s.matchName(data[index]); err != nil {
			return err
		}
		if err := s.trackLineEndings(data[index]); err != nil {
			return err
		}
	}
	return nil
}

// matchName passes the header byte b to s.name, unless a parser could remove it.
func (s *multipartScanner) matchName(b byte) error {
	const escape = 0x1b
	if s.name.isMatch() && !isNameByte(b) {
		if !s.mayBeContent {
			return ErrOverride
		}
		s.hasDeferredMatch, s.name.hasFailed = true, true
	}
	switch {
	case b == '\r' || b == '\n' || b == '\\':
		// PHP joins continuation lines, and Rack removes backslashes.
	case b < ' ' && b != '\t':
		// NUL and the escape sequences of stateful charsets could hide bytes within a name. Binary content has both, so
		// there they are skipped, as a decoder would.
		if !s.mayBeContent {
			return errControlCharacter
		}
		s.inCharsetEscape = b == escape
	case b == '=' || b == ':' || b == '"' || b == '\'':
		s.name, s.inCharsetEscape = nameMatcher{}, false
	case s.inCharsetEscape:
		s.inCharsetEscape = b < '0' // A byte from "0" on ends the sequence.
	default:
		s.name.addByte(b)
	}
	return nil
}

// trackLineEndings detects the empty line that the header byte b may complete.
func (s *multipartScanner) trackLineEndings(b byte) error {
	const (
		lfLF     = '\n'<<8 | '\n'
		lfCRLF   = '\n'<<16 | '\r'<<8 | '\n'
		crlfCRLF = '\r'<<24 | lfCRLF
	)
	s.lastBytes = s.lastBytes<<8 | uint32(b)
	if s.inDelimiterLine {
		// Rack does not count this line's terminator towards the empty line.
		s.inDelimiterLine = b != '\n'
	} else {
		s.headerLength++
	}
	switch {
	case s.lastBytes == crlfCRLF && s.hasDeferredMatch:
		return ErrOverride
	case s.lastBytes == crlfCRLF && s.headerLength >= len("\r\n\r\n"):
		s.inHeaders = false
	case s.lastBytes&0xffff == lfLF || s.lastBytes&0xffffff == lfCRLF:
		s.mayBeContent = true
	}
	return nil
}

func isNameByte(b byte) bool {
	return 'a' <= b|0x20 && b|0x20 <= 'z' || '0' <= b && b <= '9' || b == '_' || b == '-' || b == '.'
}
