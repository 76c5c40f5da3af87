package host

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
)

func TestHandler_ProbesFollowLifecycleAndOmitErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out logRecorder
		db := &fakeComponent{name: "db"}
		h := New(Options{Components: []Component{db, &fakeComponent{name: "app"}}, Logs: LogSettings{Writer: &out}})
		probeAll := func() (responses string) {
			for _, path := range []string{"/livez", "/healthz", "/readyz"} {
				status, body := serveGet(h, path)
				responses += fmt.Sprint(status, " ", body)
			}
			return responses
		}
		assertEqual(t, probeAll(), "200 ok\n503 not started\n503 not started\n")
		mustSucceed(t, h.Init(t.Context()))
		assertEqual(t, probeAll(), "200 ok\n200 ok\n200 ok\n")
		db.health = newFailingHook(errors.New("10.1.2.3 is down"))
		assertEqual(t, probeAll(), "200 ok\n503 db: failing\n503 db: failing\n")
		assertEqual(t, strings.Count(out.String(), "10.1.2.3 is down"), 1)
		db.health = nil
		db.stop = func(context.Context) error {
			assertEqual(t, probeAll(), "200 ok\n200 ok\n503 stopping\n")
			return nil
		}
		mustSucceed(t, h.Shutdown(t.Context()))
		assertContains(t, &out, "healthy again")
	})
}

func TestHandler_MetricsRegistryPerHost(t *testing.T) {
	for range 2 {
		_, body := serveGet(startHost(t, newTestHost(newCollectorComponent("a"))), "/metrics")
		assertContains(t, body, "work_total 0", "go_goroutines")
	}
	var events logRecorder
	err := newTestHost(&fakeComponent{name: "first", events: &events}, newCollectorComponent("a"), newCollectorComponent("b")).Init(t.Context())
	assertContains(t, err, "the metrics of b")
	assertEqual(t, events.String(), "+first;-first;")
}

func TestRun_ServesOpsAddressAndFailsIfInUse(t *testing.T) {
	var out, events logRecorder
	h := New(Options{Args: []string{"--ops-address=127.0.0.1:0"}, Logs: LogSettings{Writer: &out}})
	result := runAsync(t.Context(), h.Run)
	addressPattern := regexp.MustCompile(`127\.0\.0\.1:\d+`)
	waitUntil(t, "the listener", func() bool { return addressPattern.MatchString(out.String()) })
	address := addressPattern.FindString(out.String())

	response, err := http.Get("http://" + address + "/readyz")
	mustSucceed(t, err)
	mustSucceed(t, response.Body.Close())
	assertEqual(t, response.StatusCode, http.StatusOK)

	second := New(Options{OpsAddress: address, Components: []Component{&fakeComponent{name: "a", events: &events}}})
	assertContains(t, second.Run(t.Context()), "serve health and metrics", address)
	assertEqual(t, events.String(), "+a;-a;")

	mustSucceed(t, h.Shutdown(t.Context()))
	mustSucceed(t, <-result)
}
