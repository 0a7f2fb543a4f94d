package methodoverride

import "bytes"

// jsonScanner scans the keys of a top-level JSON object. It does not validate: a server reads no field of invalid JSON.
type jsonScanner struct {
	depth                    int
	inString, afterBackslash bool
	// name is the current or most recent string.
	name   nameMatcher
	escape hexEscape
}

func (s *jsonScanner) scanChunk(chunk []byte) error {
	for index := 0; index < len(chunk); index++ {
		if s.inString && s.name.hasFailed && !s.afterBackslash {
			skipped := bytes.IndexAny(chunk[index:], `"\`)
			if skipped < 0 {
				return nil
			}
			index += skipped
		}
		switch b := chunk[index]; {
		case s.inString:
			s.scanStringByte(b)
		case b == '"':
			s.inString, s.name, s.escape = true, nameMatcher{hasFailed: s.depth != 1}, hexEscape{}
		case b == '{' || b == '[':
			s.depth++
		case b == '}' || b == ']':
			s.depth--
		case b == ':' && s.name.isMatch():
			return ErrOverride
		}
	}
	return nil
}

func (s *jsonScanner) scanStringByte(b byte) {
	isEscaped := s.afterBackslash
	s.afterBackslash = !isEscaped && b == '\\'
	switch {
	case s.afterBackslash:
	case isEscaped && b == 'u':
		s.escape = hexEscape{remainingDigits: 4}
	case isEscaped:
		s.name.hasFailed = true
	case b == '"':
		s.inString = false
	case s.escape.remainingDigits > 0:
		s.escape.addDigit(b, &s.name)
	default:
		s.name.addByte(b)
	}
}
