package node

import (
	"context"
	"embed"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	"sallyport.dev/sallyport/hack/cluster/control"
)

const (
	nodeName        = "sallyport"
	adminKubeconfig = stateDir + "/super-admin.conf"
)

//go:embed config
var configFiles embed.FS

// newComponents lists the node's programs in start order. Paths are relative to stateDir.
func newComponents() []*component {
	return []*component{
		{
			name:    "etcd",
			command: "etcd --data-dir etcd",
		},
		{
			name:             "containerd",
			command:          "containerd --config config/containerd.toml",
			readinessCommand: "ctr version",
		},
		{
			name: "kube-apiserver",
			command: `kube-apiserver --etcd-servers http://127.0.0.1:2379
				--advertise-address ` + control.NodeIP + ` --service-cluster-ip-range ` + serviceCIDR + `
				--authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction
				--tls-cert-file pki/apiserver.crt --tls-private-key-file pki/apiserver.key
				--client-ca-file pki/ca.crt --requestheader-client-ca-file pki/front-proxy-ca.crt
				--service-account-issuer https://kubernetes.default.svc.cluster.local
				--service-account-key-file pki/sa.pub --service-account-signing-key-file pki/sa.key
				--kubelet-client-certificate pki/apiserver-kubelet-client.crt
				--kubelet-client-key pki/apiserver-kubelet-client.key --kubelet-preferred-address-types InternalIP`,
			readinessCommand: "kubectl get --raw /readyz",
		},
		{
			name: "kube-controller-manager",
			command: `kube-controller-manager --kubeconfig controller-manager.conf --leader-elect=false --secure-port 0
				--use-service-account-credentials --service-account-private-key-file pki/sa.key --root-ca-file pki/ca.crt
				--kube-api-qps 200 --kube-api-burst 400 --flex-volume-plugin-dir /run/flexvolume`,
		},
		{
			name:    "kube-scheduler",
			command: "kube-scheduler --kubeconfig scheduler.conf --leader-elect=false --secure-port 0",
		},
		{
			name:             "kubelet",
			command:          "kubelet --kubeconfig kubelet.conf --config config/kubelet.yaml --node-ip " + control.NodeIP,
			readinessCommand: "kubectl get node " + nodeName,
		},
		{
			name: "kube-proxy",
			// The zero values keep kube-proxy from changing the machine's settings.
			command: `kube-proxy --kubeconfig super-admin.conf --cluster-cidr ` + podCIDR + ` --iptables-min-sync-period 0s
				--oom-score-adj 0 --conntrack-max-per-core 0
				--conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0`,
			readinessCommand: "iptables --wait --table nat --list-rules KUBE-SERVICES",
		},
		{
			name:             "network-policy",
			command:          checkoutDir + "/bin/addon network-policy " + nodeName + " " + serviceCIDR,
			readinessCommand: "iptables --wait --list-rules KUBE-ROUTER-FORWARD",
		},
		{
			name:    "storage",
			command: checkoutDir + "/bin/addon storage " + nodeName + " /var/lib/volumes",
		},
		{
			name:    "coredns",
			command: "coredns -conf config/Corefile",
		},
	}
}

// writeConfig generates the certificates, kubeconfigs and configuration files that the components read.
func writeConfig(ctx context.Context) error {
	templates, err := template.ParseFS(configFiles, "config/*")
	if err != nil {
		return err
	}
	values := map[string]string{
		"Node": nodeName, "NodeIP": control.NodeIP, "OutsideIP": control.OutsideIP,
		"PodCIDR": podCIDR, "ServiceCIDR": serviceCIDR, "State": stateDir,
	}
	if err := os.Mkdir("config", 0o755); err != nil {
		return err
	}
	for _, t := range templates.Templates() {
		var text strings.Builder
		if err := t.Execute(&text, values); err != nil {
			return err
		}
		if err := writeTextFile(filepath.Join("config", t.Name()), text.String()); err != nil {
			return err
		}
	}
	if err := runCommand(ctx, "kubeadm", "init", "phase", "certs", "all", "--config", "config/kubeadm.yaml"); err != nil {
		return err
	}
	return runCommand(ctx, "kubeadm", "init", "phase", "kubeconfig", "all", "--config", "config/kubeadm.yaml", "--kubeconfig-dir", stateDir)
}
