package printer

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"sallyport.dev/sallyport/internal/approval"
)

const (
	defaultLineWidth = 100
	maxLineWidth     = 120
	// maxAlignedNameWidth is the longest field name after which values are aligned in a column.
	maxAlignedNameWidth = 24
)

// DetailPrinter prints one call as rows of names and values. It wraps long lines itself and indents the
// continuation lines, so that a value cannot imitate a separate row.
type DetailPrinter struct {
	out       io.Writer
	colorize  Colorizer
	lineWidth int
}

// NewDetailPrinter returns a printer that wraps at the width of out, if out is a terminal.
func NewDetailPrinter(out io.Writer) DetailPrinter {
	p := DetailPrinter{out, NewColorizer(out), defaultLineWidth}
	if file, ok := out.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			p.lineWidth = min(width, maxLineWidth)
		}
	}
	return p
}

// printFields prints one row for each of fields. Long values are truncated unless full is true.
func (p DetailPrinter) printFields(fields []approval.Field, full bool) {
	nameWidth := 0
	for _, field := range fields {
		if len(field.Name) <= maxAlignedNameWidth {
			nameWidth = max(nameWidth, len(field.Name))
		}
	}
	for _, field := range fields {
		value := field.Value
		if !full {
			value = cmp.Or(field.Short, value)
		}
		if len(field.Name) > maxAlignedNameWidth {
			p.printWrapped("  ", 4, field.Name+"  "+value)
			continue
		}
		p.printWrapped("  "+p.colorize(Dim, runewidth.FillRight(field.Name, nameWidth))+"  ", nameWidth+4, value)
	}
}

// printWrapped prints prefix and text, and indents continuation lines by indent columns. It breaks lines after a
// space or a comma where possible, and never drops a character.
func (p DetailPrinter) printWrapped(prefix string, indent int, text string) {
	availableWidth := max(p.lineWidth-indent-1, 10)
	for {
		end, width := len(text), 0
		for offset, r := range text {
			if width += runewidth.RuneWidth(r); width > availableWidth {
				end = cmp.Or(strings.LastIndexAny(text[:offset], " ,")+1, offset)
				break
			}
		}
		fmt.Fprintln(p.out, prefix+text[:end])
		if text, prefix = text[end:], strings.Repeat(" ", indent); text == "" {
			return
		}
	}
}
