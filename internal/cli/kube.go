package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sallyport.dev/sallyport/api/v1alpha1"
)

func init() {
	// With kubectl's default server, a missing kubeconfig would send requests to http://localhost:8080, and --as
	// would disable the in-cluster configuration.
	clientcmd.ClusterDefaults.Server = ""
}

// commonKubeFlags are the kubectl flags that each command's help lists. The help topic "options" lists the rest.
var commonKubeFlags = []string{"kubeconfig", "context", "namespace", "as", "as-group"}

// cluster is a connection to a cluster with the user's credentials. Its client knows the built-in kinds and Sallyport's.
type cluster struct {
	client.WithWatch
	config    *rest.Config
	clientset kubernetes.Interface
	// namespace is the value of -n, or else the context's namespace. It is empty with -A.
	namespace string
}

// addKubeFlags adds kubectl's connection flags to root, and the help topic that lists them.
func (a *app) addKubeFlags(root *cobra.Command) {
	a.kubeFlags = genericclioptions.NewConfigFlags(false)
	// A nil field omits its flag: sallyport call has its own --server, and no command caches API discovery.
	a.kubeFlags.APIServer, a.kubeFlags.CacheDir = nil, nil
	flags := root.PersistentFlags()
	a.kubeFlags.AddFlags(flags)
	root.AddCommand(&cobra.Command{
		Use:   "options",
		Short: "List the kubectl flags that every command accepts",
		Long:  "Every command accepts these kubectl flags:\n\n" + flags.FlagUsagesWrapped(120),
	})
	flags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = !slices.Contains(commonKubeFlags, flag.Name) })

	registerFlagCompletion(root, "namespace", a.completeNames(&corev1.NamespaceList{}))
	registerFlagCompletion(root, "context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		config, _ := a.kubeFlags.ToRawKubeConfigLoader().RawConfig()
		return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
	})
}

// addAllNamespacesFlag adds -A to cmd.
func (a *app) addAllNamespacesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.allNamespaces, "all-namespaces", "A", false, "Use all namespaces")
}

// namespaceFlag returns the value of -n, which is empty if the flag is not set.
func (a *app) namespaceFlag() string { return *a.kubeFlags.Namespace }

// loadCluster builds clients from the kubeconfig. It sends no request.
func (a *app) loadCluster() (*cluster, error) {
	loader := a.kubeFlags.ToRawKubeConfigLoader()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or pass --kubeconfig")
	}
	if err != nil {
		return nil, fmt.Errorf("failed to load the kubeconfig: %w", err)
	}
	log.SetLogger(logr.Discard()) // Without a logger, controller-runtime prints a stack trace.
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	c := &cluster{config: config}
	if !a.allNamespaces {
		if c.namespace, _, err = loader.Namespace(); err != nil {
			return nil, fmt.Errorf("failed to read the namespace from the kubeconfig: %w", err)
		}
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	if c.WithWatch, err = client.NewWithWatch(config, client.Options{Scheme: scheme}); err == nil {
		c.clientset, err = kubernetes.NewForConfig(config)
	}
	if err != nil {
		return nil, fmt.Errorf("failed to create a client for %s: %w", config.Host, err)
	}
	return c, nil
}

// completeNames returns a shell completion function for the names of the objects of list's type in the current namespace.
func (a *app) completeNames(list client.ObjectList, options ...client.ListOption) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		var names []string
		if c, err := a.loadCluster(); err == nil && c.List(cmd.Context(), list, append(options, client.InNamespace(c.namespace))...) == nil {
			_ = meta.EachListItem(list, func(item runtime.Object) error {
				names = append(names, item.(metav1.Object).GetName())
				return nil
			})
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
