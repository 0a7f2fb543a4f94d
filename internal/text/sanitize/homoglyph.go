package sanitize

import (
	"regexp"
	"strings"
	"unicode"
)

var (
	// escapeOrWord matches escape sequences separately, so that their letters do not count as part of a word.
	escapeOrWord = regexp.MustCompile(`\\u[0-9a-f]{4}|\\.|[\pL\pM]+`)
	// homoglyphScripts are the scripts with letters that look like Latin ones.
	homoglyphScripts = []*unicode.RangeTable{unicode.Cyrillic, unicode.Greek, unicode.Armenian, unicode.Cherokee, unicode.Coptic, unicode.Lisu}
)

// EscapeHomoglyphs escapes the letters of homoglyphScripts in each word that also has Latin letters. escaped is JSON
// that EscapeLine has returned.
func EscapeHomoglyphs(escaped string) string {
	isHomoglyph := func(r rune) bool { return unicode.In(r, homoglyphScripts...) }
	if !strings.ContainsFunc(escaped, isHomoglyph) {
		return escaped
	}
	return escapeOrWord.ReplaceAllStringFunc(escaped, func(word string) string {
		if word[0] == '\\' || !strings.ContainsFunc(word, func(r rune) bool { return unicode.Is(unicode.Latin, r) }) {
			return word
		}
		return escapeRunes(word, isHomoglyph)
	})
}
