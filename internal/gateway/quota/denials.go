package quota

import (
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// RetryAfter is how long a client should wait before it repeats a request that a quota denied.
const RetryAfter = time.Second

// Labels of the limits that are not pools.
const (
	cpuLabel = "cpu"
	// AuditLogLabel is for a workspace's share of the audit log, which the log itself enforces.
	AuditLogLabel = "audit_log"
)

// LogLimiter limits log lines to one in 10 seconds for each key, and to 10 a second for all keys. The zero value is
// ready for use.
type LogLimiter struct {
	perKey RateLimiter[string]
	total  RateLimiter[struct{}]
}

// Allow reports whether a line for key may be logged at now.
func (l *LogLimiter) Allow(key string, now time.Time) bool {
	return l.perKey.Allow(key, Rate{Interval: 10 * time.Second, Burst: 1}, now) &&
		l.total.Allow(struct{}{}, Rate{Interval: time.Second / 10, Burst: 100}, now)
}

type denialRecorder struct {
	log     logr.Logger
	limiter LogLimiter
	counter *prometheus.CounterVec
}

func newDenialRecorder(options Options) *denialRecorder {
	counter := promauto.With(options.Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "sallyport_quota_denials_total", Help: "Connections and requests denied because a workspace had used its share of a resource.",
	}, []string{"resource"})
	// Prometheus cannot detect an increase from no series to one.
	counter.WithLabelValues(cpuLabel)
	counter.WithLabelValues(AuditLogLabel)
	for _, size := range poolSizes {
		counter.WithLabelValues(size.label)
	}
	return &denialRecorder{log: options.Log, counter: counter}
}

// RecordDenial counts a denial under the metric label resource, logs it at a limited rate, and returns cause.
func (l *Lease) RecordDenial(resource string, cause error) error {
	recorder := l.quotas.denials
	recorder.counter.WithLabelValues(resource).Inc()
	if recorder.limiter.Allow(l.tenant+" "+resource, l.quotas.clock.Now()) {
		key, value := "workspace", l.workspace.Name.String()
		if l.workspace.UID == "" {
			key, value = "address", l.tenant
		}
		recorder.log.Info("Denied a request that exceeds a quota", key, value, "resource", resource, "cause", cause.Error())
	}
	return cause
}
