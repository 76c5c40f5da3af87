package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/ratelimiter/ratelimiter"
)

const (
	doctorHelp = `Usage: ratelimitctl doctor [FLAGS]

Connects to the store as the app does, and reports problems and how to fix them.
Run it on the app's host, with the app's user, config file and environment
variables. It writes only health check keys, which expire after 1 second.

It exits with 0 if every check passed, 3 if a check failed, and 4 if there are only warnings.
`
	// maxClockSkew is the largest acceptable difference between the clocks, excluding the round-trip time.
	maxClockSkew = time.Second
	// A round trip is measured roundTripSamples times, or until maxSamplingTime has elapsed.
	roundTripSamples = 9
	maxSamplingTime  = 2 * time.Second
)

// severity is the level of a check's result.
type severity string

const (
	severityOK      severity = "ok"
	severityNote    severity = "note" // informational
	severityWarning severity = "WARN" // the deployment works, but may fail under load or attack
	severityFailure severity = "FAIL"
)

// diagnostics is one run of the doctor command. It prints each result as soon as the check completes.
type diagnostics struct {
	out io.Writer
	// app is a limiter with the app's config. It is not started.
	app *ratelimiter.RateLimiter
	// now reads the local clock.
	now            func() time.Time
	severityCounts map[severity]int
}

func runDoctor(ctx context.Context, args []string, c console) error {
	var a appConfig
	var s storeConfig
	f := newFlagSet("doctor", doctorHelp)
	a.addDeploymentFlags(f)
	s.addFlags(f)
	args, err := f.parse(args, c)
	if err != nil {
		return err
	}
	if len(args) > 0 {
		return f.usageErrorWithHelp("doctor takes no arguments: specify the store with --url and the config file with --config")
	}
	configuredLimiter, err := a.configure(ctx)
	if err != nil {
		return err
	}
	return (&diagnostics{out: c.stdout, app: configuredLimiter, now: time.Now}).run(ctx, s)
}

func (d *diagnostics) run(ctx context.Context, s storeConfig) error {
	d.severityCounts = map[severity]int{}
	checkStore := d.checkValkey
	if s.isSQL() {
		checkStore = d.checkDatabase
	}
	if err := checkStore(ctx, s); err != nil {
		return err
	}
	if d.app.ForceMemory() {
		d.report(severityWarning, "settings", "force_memory is on, so the app ignores this store, and each replica allows the full limit")
	}
	switch {
	case d.severityCounts[severityFailure] > 0:
		return exitError{exitStore, fmt.Errorf("%d of the checks failed", d.severityCounts[severityFailure])}
	case d.severityCounts[severityWarning] > 0:
		return exitError{exitWarnings, fmt.Errorf("the deployment works, but %d of the checks reported a warning", d.severityCounts[severityWarning])}
	}
	return nil
}

func (d *diagnostics) report(level severity, topic, format string, args ...any) {
	d.severityCounts[level]++
	text := strings.Join(strings.Fields(formatError(fmt.Errorf(format, args...))), " ")
	fmt.Fprintf(d.out, "%-4s  %-10s  %s\n", level, topic, text)
}

// remediation is the hint for a server or driver error whose message contains substring.
type remediation struct{ substring, hint string }

var remediations = []remediation{
	{"WRONGPASS", "check the user and the password, and percent-encode special characters in a URL"},
	{"NOAUTH", "the server requires a password: set it in the URL or in VALKEY_PASSWORD"},
	{"the 'ping' command", "grant this user +ping and the other permissions in docs/valkey.md"},
	{"DB index is out of range", "the server has no database with that index: check the URL's path"},
	{"NOREPLICAS", "the primary has fewer replicas than its min-replicas-to-write: restore the replicas, or lower that setting"},
	{"password authentication failed", "check the role and its password"},
	{"connection refused", "no server is listening at that address: check the host and the port, and that the server is running"},
	{"no such host", "check the hostname and the local DNS configuration"},
	{"write failed: tls: failed to verify", "set sslrootcert to the CA certificate that signed the server's certificate, and check the hostname"},
	{"refused TLS", "TLS is disabled on the server: enable it, or change sslmode"},
	{"read-only transaction", "the server is a standby or is configured as read-only: use the primary's address"},
	{"readonly database", "this user needs write permission on the file and its directory"},
	{"not a database", "specify the path of the app's SQLite file"},
	{"deadline exceeded", "the request timed out: check the address, any firewall, and that the server is responsive"},
}

// reportError reports err as a failure, with its remediation if it has one. Most of the library's errors include a
// hint.
func (d *diagnostics) reportError(topic string, err error) {
	i := slices.IndexFunc(remediations, func(r remediation) bool { return strings.Contains(err.Error(), r.substring) })
	if i < 0 {
		d.report(severityFailure, topic, "%w", err)
		return
	}
	d.report(severityFailure, topic, "%w; %s", err, remediations[i].hint)
}

// measureMedianLatency calls roundTrip several times, and returns its median duration.
func measureMedianLatency(roundTrip func() error) (time.Duration, error) {
	var latencies []time.Duration
	for start := time.Now(); len(latencies) < roundTripSamples && time.Since(start) < maxSamplingTime; {
		callStart := time.Now()
		if err := roundTrip(); err != nil {
			return 0, err
		}
		latencies = append(latencies, time.Since(callStart))
	}
	slices.Sort(latencies)
	return latencies[len(latencies)/2], nil
}

// reportRoundTrip warns unless the store timeout exceeds four round trips: a call may wait for the previous batch, and
// may be sent twice.
func (d *diagnostics) reportRoundTrip(latency time.Duration) {
	const hint = "raise store_timeout_sec, or reduce the network latency to the store"
	timeout := time.Duration(*d.app.Config().StoreTimeoutSec * float64(time.Second))
	latency = latency.Round(10 * time.Microsecond)
	switch {
	case latency >= timeout:
		d.report(severityFailure, "round trip", "%v, and the timeout is %v, so every call times out; %s", latency, timeout, hint)
	case latency >= timeout/4:
		d.report(severityWarning, "round trip", "%v, and the timeout is only %v, so calls will time out under load; %s", latency, timeout, hint)
	default:
		d.report(severityOK, "round trip", "%v, and the timeout is %v", latency, timeout)
	}
}

// measureClockSkew returns the store's clock minus the local clock. Of the values that are consistent with the
// round-trip time, it returns the closest to 0.
func (d *diagnostics) measureClockSkew(readClock func() (time.Time, error)) (time.Duration, error) {
	before := d.now()
	storeTime, err := readClock()
	return max(storeTime.Sub(d.now()), 0) + min(storeTime.Sub(before), 0), err
}

func (d *diagnostics) reportClockSkew(skew time.Duration) {
	if skew.Abs() <= maxClockSkew {
		d.report(severityOK, "clock", "the store's clock is within %v of the local clock", maxClockSkew)
		return
	}
	direction := "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	d.report(severityWarning, "clock", "the store's clock is %v %s the local clock; limits use the store's clock, "+
		"so if it is incorrect, calendar periods start at the wrong time; run NTP on both hosts", skew.Abs().Round(time.Second), direction)
}
