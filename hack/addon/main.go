// Command addon runs the two controllers that the development node needs and Kubernetes does not ship.
//
//	addon network-policy NODE SERVICE_CIDR
//	addon storage NODE DIR
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

var errUsage = errors.New("usage: addon network-policy NODE SERVICE_CIDR | addon storage NODE DIR")

func main() {
	if err := runController(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func runController(args []string) error {
	if len(args) != 3 {
		return errUsage
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	switch args[0] {
	case "network-policy":
		return enforcePolicies(ctx, client, args[1], args[2])
	case "storage":
		return provisioner{client: client, node: args[1], dir: args[2]}.Run(ctx)
	}
	return errUsage
}
