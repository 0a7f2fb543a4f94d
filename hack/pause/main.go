// Command pause keeps a pod's namespaces alive on the development node, which has no registry to pull the
// usual image from.
package main

import (
	"os"
	"os/signal"
	"syscall"
)

func main() {
	signal.Ignore(syscall.SIGCHLD) // The kernel then reaps the orphans of a shared process namespace.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}
