package printer

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"sallyport.dev/sallyport/internal/text/sanitize"
)

// Table aligns columns as kubectl get does. It buffers its rows until Flush.
type Table struct{ writer *tabwriter.Writer }

// NewTable returns a table for out whose first row is headings.
func NewTable(out io.Writer, headings ...any) Table {
	table := Table{tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)}
	table.AddRow(headings...)
	return table
}

// AddRow appends a row, and escapes control characters in cells.
func (t Table) AddRow(cells ...any) {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = sanitize.EscapeLine(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.writer, strings.Join(escaped, "\t"))
}

// Flush writes the buffered rows.
func (t Table) Flush() error { return t.writer.Flush() }
