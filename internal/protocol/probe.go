package protocol

const (
	// ProbeProgram is the path to which the sidecar copies its executable, so that the CLI can run it in any agent
	// image.
	ProbeProgram = TrustDir + "/probe"
	// ProbeCommand is the subcommand of ProbeProgram that makes the escape attempts of `sallyport probe`.
	ProbeCommand = "probe"

	// ExitSentinelCommand is the subcommand of ProbeProgram that runs another command, and exits with ExitSentinel if
	// that succeeds. Kubernetes reports a broken exec stream as exit code 0, so 0 does not show success. The value is
	// its former name, which the sidecars of running sandboxes expect.
	ExitSentinelCommand = "witness"
	// ExitSentinel is an exit code that programs rarely use. If the command exits with it, ExitSentinel+1 is reported.
	ExitSentinel = 254

	// CanariesPath is where the gateway reports which canaries are live. It needs no token, since a pod in a warm pool
	// has no workspace.
	CanariesPath = "/canaries"

	// ReasonHeader carries the reason code in each response that the egress proxy generates. An upstream host cannot set
	// it.
	ReasonHeader = "Sallyport-Reason"
)
