package printer

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"sallyport.dev/sallyport/internal/audit"
	"sallyport.dev/sallyport/internal/text/sanitize"
)

// maxCellLength is the length at which a record's target and detail are truncated in the table.
const maxCellLength = 200

// RecordPrinter prints a stream of audit records as a table with fixed column widths, as JSON or as YAML.
type RecordPrinter struct {
	out        *bufio.Writer
	format     Format
	colorize   Colorizer
	isTerminal bool
	count      int
}

// NewRecordPrinter returns a printer that writes to out in format.
func NewRecordPrinter(out io.Writer, format Format) *RecordPrinter {
	return &RecordPrinter{out: bufio.NewWriterSize(out, 64<<10), format: format, colorize: NewColorizer(out), isTerminal: IsTerminal(out)}
}

// RecordCount returns the number of records printed so far.
func (p *RecordPrinter) RecordCount() int { return p.count }

// PrintLines prints all of lines, and flushes the output.
func (p *RecordPrinter) PrintLines(lines audit.Lines) error {
	for line, err := range lines {
		if err == nil {
			err = p.bufferLine(line)
		}
		if err != nil {
			return errors.Join(err, p.out.Flush())
		}
	}
	return p.out.Flush()
}

// PrintLine prints line, and flushes the output.
func (p *RecordPrinter) PrintLine(line *audit.Line) error {
	return errors.Join(p.bufferLine(line), p.out.Flush())
}

// FlushBeforeRead returns a reader of in that flushes p before each read. A read from a pipe can block
// indefinitely, and the records that have already arrived should be visible meanwhile.
func (p *RecordPrinter) FlushBeforeRead(in io.Reader) io.Reader { return flushingReader{in, p.out} }

type flushingReader struct {
	in  io.Reader
	out *bufio.Writer
}

func (r flushingReader) Read(buffer []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, err
	}
	return r.in.Read(buffer)
}

func (p *RecordPrinter) bufferLine(line *audit.Line) (err error) {
	switch p.count++; {
	case p.format == Text:
		err = p.bufferRow(line)
	case p.format == JSON && !p.isTerminal:
		// A record's hash covers its exact bytes, so an export must not escape them.
		_, err = fmt.Fprintf(p.out, "%s\n", line.Text)
	default:
		err = printEncoded(p.out, p.format, line.Text)
	}
	return err
}

func (p *RecordPrinter) bufferRow(line *audit.Line) error {
	const layout = "%-24s  %-36s  %-24s  %-9s  %-28s  %s  %s\n"
	if p.count == 1 {
		fmt.Fprintf(p.out, layout, "TIME", "CALL", "WORKSPACE", "STAGE", "TARGET", "RESULT         ", "DETAIL")
	}
	entry, err := line.DecodeEntry()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(p.out, layout, entry.Time.Format(TimeLayout), sanitize.EscapeLine(entry.CallID),
		sanitize.EscapeLine(strings.Trim(entry.Namespace+"/"+entry.Workspace, "/")), sanitize.EscapeLine(string(entry.Stage)),
		sanitize.EscapeAndTruncate(entry.FormatTarget(), maxCellLength), formatResult(p.colorize, entry), sanitize.EscapeAndTruncate(entry.FormatDetail(), maxCellLength))
	return err
}

// formatResult returns the RESULT column of entry, in the color of its decision.
func formatResult(colorize Colorizer, entry *audit.Entry) string {
	return colorize(cmp.Or(decisionStyles[entry.Decision], Bold), fmt.Sprintf("%-15s", sanitize.EscapeLine(entry.FormatResult())))
}
