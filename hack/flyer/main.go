// Command flyer runs examples/untrusted-flyer on the development cluster, and prints its report.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"

	"sallyport.dev/sallyport/test/flyer"
	"sallyport.dev/sallyport/test/testenv"
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	cluster, err := testenv.ConnectToDevCluster()
	if err != nil {
		return err
	}
	namespace, err := cluster.CreateNamespace(ctx, "flyer")
	if err != nil {
		return err
	}
	err = flyer.Run(ctx, cluster, namespace, os.Stdout)
	return errors.Join(err, cluster.DeleteNamespace(context.WithoutCancel(ctx), namespace))
}
