package engine

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	failureCheckInterval  = time.Second
	failureReportInterval = 30 * time.Second
)

// failureLogger logs the first error of a failure, then a count of affected calls every 30 s, then the recovery.
type failureLogger struct {
	log                             *slog.Logger
	failureMessage, recoveryMessage string
	stillFailing                    func() bool // called when no call has failed since the last check

	failedCalls atomic.Int64 // calls affected by the current failure

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool // permanently
}

func newFailureLogger(log *slog.Logger, failureMessage, recoveryMessage string, stillFailing func() bool) *failureLogger {
	return &failureLogger{log: log, failureMessage: failureMessage, recoveryMessage: recoveryMessage, stillFailing: stillFailing}
}

// record counts a call that the failure affected.
func (l *failureLogger) record(cause error) {
	failedCalls := l.failedCalls.Add(1)
	if failedCalls == 1 {
		l.log.Error(l.failureMessage, "error", cause)
		now := time.Now()
		l.scheduleCheck(now, now, 1)
	}
}

func (l *failureLogger) scheduleCheck(startedAt, reportedAt time.Time, lastCount int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return
	}
	l.timer = time.AfterFunc(failureCheckInterval, func() {
		elapsed := time.Since(startedAt).Round(time.Second)
		idle := l.failedCalls.Load() == lastCount && !l.stillFailing()
		recovered := idle && l.failedCalls.CompareAndSwap(lastCount, 0)
		if recovered {
			l.log.Info(l.recoveryMessage, "calls", lastCount, "lasted", elapsed)
			return
		}
		failedCalls := l.failedCalls.Load()
		if time.Since(reportedAt) >= failureReportInterval {
			l.log.Warn(l.failureMessage, "calls", failedCalls, "lasted", elapsed)
			reportedAt = time.Now()
		}
		l.scheduleCheck(startedAt, reportedAt, failedCalls)
	})
}

func (l *failureLogger) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	if l.timer != nil {
		l.timer.Stop()
	}
}
