// Package node is the part of the development cluster that runs as root: one Kubernetes node in namespaces of
// its own. It runs in stages, each a new process of the same program:
//
//	launch     on the machine: removes an earlier run's state, and opens the sockets to which the user connects
//	init       process 1 of the node: reaps orphans. When it dies, so do all the node's processes,
//	           mounts and networks
//	supervise  boots the components and serves the control socket
//	destroy    on the machine: kills init, and removes the node's cgroups and data
package node

// Subcommand is the first argument that makes the program call Main.
const Subcommand = "node"
