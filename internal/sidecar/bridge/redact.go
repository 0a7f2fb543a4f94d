package bridge

import (
	"io"
	"strings"

	"sallyport.dev/sallyport/internal/protocol"
	"sallyport.dev/sallyport/internal/text/redact"
)

// redactorList has a Redactor for each Secret value in the server's environment. The bridge redacts them because only
// the pod knows the values that it was started with.
type redactorList []*redact.Redactor

// loadRedactors returns a Redactor for each variable that protocol.SecretsVariable lists.
func loadRedactors(getenv func(string) string) (loaded redactorList) {
	for source := range strings.FieldsSeq(getenv(protocol.SecretsVariable)) {
		name, _, _ := strings.Cut(source, "=")
		loaded = append(loaded, redact.New(strings.TrimSpace(getenv(name))))
	}
	return loaded
}

// maskSecrets overwrites each secret in data, and reports whether it found any.
func (l redactorList) maskSecrets(data []byte) (found bool) {
	for _, redactor := range l {
		found = redactor.MaskBytes(data) || found
	}
	return found
}

// newRedactingWriter returns a writer that redacts its input and copies it to out, and a function that closes the
// writer and waits for the copy to finish.
func newRedactingWriter(redactors redactorList, out io.Writer) (io.Writer, func()) {
	reader, writer := io.Pipe()
	var redacted io.Reader = reader
	for _, redactor := range redactors {
		redacted = redactor.NewStream(redacted)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, err := io.Copy(out, redacted)
		reader.CloseWithError(err)
	}()
	return writer, func() {
		_ = writer.Close()
		<-done
	}
}
