// Package nodeagent loads the pod firewall into the network namespace of each sandbox on one node.
//
// NetworkPolicy cannot isolate a sandbox alone: it leaves ICMP undefined, exempts the pod's own node, and is not
// applied to secondary interfaces by most plugins. The firewall belongs to the namespace, so it stays in force while
// the node agent is down and until the pod's last process has exited. The node agent reads only the API server and
// /proc, and accepts no input from a sandbox.
package nodeagent
