// Command sallyport checks policies, approves calls and reads the audit log. Installed as
// kubectl-sallyport, it is also a kubectl plugin.
package main

import (
	"context"
	"os"
	"runtime/debug"

	"sallyport.dev/sallyport/internal/cli"
)

func main() {
	// The heap is a few megabytes, and with the default GOGC, garbage collection takes a quarter of sallyport check's time.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
	}
	os.Exit(cli.Run(context.Background(), os.Args, os.Stdin, os.Stdout, os.Stderr))
}
