// Command node-agent runs on each node, and loads a firewall into the network namespace of each sandbox there.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"sallyport.dev/sallyport/internal/nodeagent"
)

func main() {
	var options nodeagent.Options
	flag.StringVar(&options.NodeName, "node-name", "", "the `name` of this node (required)")
	flag.StringVar(&options.OperatorNamespace, "namespace", "", "the operator's own `namespace` (required)")
	flag.Func("watch-namespace", "a `namespace` to serve; may be repeated (default all)", func(namespace string) error {
		options.WatchNamespaces = append(options.WatchNamespaces, namespace)
		return nil
	})
	flag.Parse()

	log := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, nil))
	klog.SetLogger(log)
	if err := run(logr.NewContext(context.Background(), log), options); err != nil {
		log.Error(err, "The node agent stopped")
		os.Exit(1)
	}
}

func run(ctx context.Context, options nodeagent.Options) error {
	if options.NodeName == "" || options.OperatorNamespace == "" {
		return errors.New("--node-name and --namespace are required")
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	if err := nodeagent.CheckKernel(); err != nil {
		return err
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return fmt.Errorf("failed to load the in-cluster configuration: %w", err)
	}
	return nodeagent.Run(ctx, config, options)
}
