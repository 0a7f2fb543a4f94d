package printer

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"sallyport.dev/sallyport/api/v1alpha1"
	"sallyport.dev/sallyport/internal/text/sanitize"
)

// IsTerminal reports whether stream, a reader or a writer, is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// SanitizeIfTerminal returns a writer for an agent's output. If out is a terminal, the writer escapes control
// characters. A pipe or a file receives the exact bytes.
func SanitizeIfTerminal(out io.Writer) io.Writer {
	if IsTerminal(out) {
		return sanitize.NewWriter(out)
	}
	return out
}

// Style is the parameter of an ANSI Select Graphic Rendition sequence.
type Style string

// The text styles.
const (
	Bold   Style = "1"
	Dim    Style = "2"
	Red    Style = "1;31"
	Green  Style = "32"
	Yellow Style = "33"
)

var decisionStyles = map[v1alpha1.Decision]Style{v1alpha1.Allow: Green, v1alpha1.RequireApproval: Yellow, v1alpha1.Deny: Red}

// Colorizer returns text in style, or unchanged if color is disabled.
type Colorizer func(style Style, text string) string

// NewColorizer returns the Colorizer for out. Color is enabled only for a terminal, and NO_COLOR disables it.
func NewColorizer(out io.Writer) Colorizer {
	if !IsTerminal(out) || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return func(_ Style, text string) string { return text }
	}
	return func(style Style, text string) string { return "\x1b[" + string(style) + "m" + text + "\x1b[0m" }
}

// FormatDecision returns decision in its color, padded to width columns.
func (colorize Colorizer) FormatDecision(decision v1alpha1.Decision, width int) string {
	return colorize(decisionStyles[decision], fmt.Sprintf("%-*s", width, decision))
}
