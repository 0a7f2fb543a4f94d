package harness

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"sallyport.dev/sallyport/test/testenv"
)

const healthPort = "8081"

// Process is a program that the harness has started. A test can signal it, kill it and restart it.
type Process struct {
	// Host is the loopback address that it listens on.
	Host string
	// LogFile gets its standard output and error.
	LogFile string
	// CheckReady returns an error unless the program is ready.
	CheckReady func() error

	arguments   []string
	environment []string

	mu      sync.Mutex
	process *os.Process
	// memoryLimit is in bytes, or zero for none.
	memoryLimit uint64
}

// startProgram starts program, "manager" or "gateway", on host, and waits until it is ready. Its log is called name.
func (h *Harness) startProgram(ctx context.Context, program, name, host string, flags ...string) (*Process, error) {
	kubeconfig, err := h.writeKubeconfig(ctx, program)
	if err != nil {
		return nil, err
	}
	p := h.NewProcess(name, newReadinessCheck(host), append([]string{
		filepath.Join(h.Dir, program), "--kubeconfig=" + kubeconfig, "--namespace=" + OperatorNamespace,
		"--host=" + host, "--health-address=" + host + ":" + healthPort, "--metrics-address=" + host + ":8080", "--pprof-address=" + host + ":6060",
	}, flags...)...)
	p.Host = host
	return p, p.Start(ctx)
}

// NewProcess returns a Process for the command line arguments, without starting it. Stop kills it.
func (h *Harness) NewProcess(name string, checkReady func() error, arguments ...string) *Process {
	p := &Process{LogFile: filepath.Join(h.Dir, name+".log"), CheckReady: checkReady, arguments: arguments}
	p.environment = append(os.Environ(), formatRaceVariable(h.Dir))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.processes = append(h.processes, p)
	return p
}

func newReadinessCheck(host string) func() error {
	return NewHTTPCheck("http://" + net.JoinHostPort(host, healthPort) + "/readyz")
}

// NewHTTPCheck returns a function that returns an error unless a GET of url has status 200.
func NewHTTPCheck(url string) func() error {
	return newHTTPCheckWithTransport(http.DefaultTransport, url)
}

func newHTTPCheckWithTransport(transport http.RoundTripper, url string) func() error {
	return func() error {
		response, err := (&http.Client{Transport: transport, Timeout: 10 * time.Second}).Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("GET %s returned %s", url, response.Status)
		}
		return nil
	}
}

// Start starts the program, and waits until it is ready.
func (p *Process) Start(ctx context.Context) error {
	if err := p.EnsureRunning(); err != nil {
		return err
	}
	if err := testenv.PollWithTimeout(ctx, p.CheckReady); err != nil {
		return fmt.Errorf("%s is not ready: %w\n%s", p.arguments[0], err, p.ReadLogTail())
	}
	return nil
}

// ReadLogTail returns the last 4 KiB of the program's log.
func (p *Process) ReadLogTail() []byte {
	logged, _ := os.ReadFile(p.LogFile)
	return logged[max(0, len(logged)-4096):]
}

// EnsureRunning starts the program unless it is running, as a kubelet would. It does not wait for readiness.
func (p *Process) EnsureRunning() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isRunning() {
		return nil
	}
	output, err := os.OpenFile(p.LogFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	command := exec.Command(p.arguments[0], p.arguments[1:]...)
	command.Env = p.environment
	if p.memoryLimit > 0 {
		limit := strconv.FormatUint(p.memoryLimit, 10)
		command = exec.Command("prlimit", append([]string{"--data=" + limit}, p.arguments...)...)
		command.Env = append(slices.Clip(p.environment), "GOMEMLIMIT="+limit)
	}
	command.Stdout, command.Stderr = output, output
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return err
	}
	p.process = command.Process
	go func() { _ = command.Wait() }()
	return nil
}

func (p *Process) isRunning() bool {
	return p.process != nil && p.process.Signal(syscall.Signal(0)) == nil
}

// RestartWithMemoryLimit restarts the program so that it crashes if it maps more than bytes of memory. As in the
// chart, GOMEMLIMIT has the same value. With the race detector, whose shadow memory exceeds any such limit, it
// restarts the program without one.
func (p *Process) RestartWithMemoryLimit(ctx context.Context, bytes uint64) error {
	p.Kill()
	if !detectsRaces {
		p.memoryLimit = bytes
	}
	return p.Start(ctx)
}

// PID returns the running program's process ID.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.process.Pid
}

// Signal sends signal to the program. SIGSTOP suspends it until SIGCONT.
func (p *Process) Signal(signal os.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.process.Signal(signal)
}

// Kill sends SIGKILL to the program if it is running, and waits until it has exited.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.isRunning() {
		_ = p.process.Kill()
		time.Sleep(time.Millisecond)
	}
}
