package methodoverride

import "bytes"

// formScanner scans application/x-www-form-urlencoded. Some servers also separate fields with semicolons.
type formScanner struct {
	name   nameMatcher
	escape hexEscape
}

func (s *formScanner) scanChunk(chunk []byte) error {
	for index := 0; index < len(chunk); index++ {
		if s.name.hasFailed {
			skipped := bytes.IndexAny(chunk[index:], "&;")
			if skipped < 0 {
				return nil
			}
			index += skipped
		}
		switch b := chunk[index]; {
		case b == '&' || b == ';':
			*s = formScanner{}
		case b == '=' && s.name.isMatch():
			return ErrOverride
		case b == '=':
			s.name.hasFailed = true
		case s.escape.remainingDigits > 0:
			s.escape.addDigit(b, &s.name)
		case b == '%':
			s.escape = hexEscape{remainingDigits: 2}
		case b == '+':
			s.name.addByte(' ')
		default:
			s.name.addByte(b)
		}
	}
	return nil
}
