package main

import (
	"crypto/rand"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
	"github.com/ratelimiter/ratelimiter/recipes/internal/recipetest"
)

// replicaPair is two processes of the service that share one Valkey server and the same config files.
type replicaPair struct {
	replicas         [2]*recipetest.Server
	valkey           *testserver.Server
	settings, limits string
	password         string
}

func TestService_ReplicasThroughReloadAndOutage(t *testing.T) {
	p := replicaPair{
		valkey: testserver.Start(t), password: rand.Text(),
		settings: recipetest.CopySample(t, "service.json"), limits: recipetest.CopySample(t, "service-limits.json"),
	}
	secret := rand.Text()
	for i := range p.replicas {
		p.replicas[i] = recipetest.Start(t, "--service="+p.settings, "--http-ratelimiter="+p.limits,
			"VALKEY_URL="+p.valkey.URL(), "SERVICE_HASH_SECRET="+secret, "SERVICE_PASSWORD="+p.password)
	}

	recipetest.AssertParallelStatuses(t, map[int]int{200: 30, 429: 170}, p.getHome)
	p.assertNoRequestFailsDuringReload(t)
	p.assertInvalidFilesAreRejected(t)
	p.assertLoginsLimitedDuringOutage(t)
	p.assertSharedCountingResumes(t)
}

func (p replicaPair) getHome(i int) recipetest.Response { return recipetest.Get(p.replicas[i%2].URL) }

func (p replicaPair) newGuessRequest(email string) func(int) recipetest.Response {
	return func(i int) recipetest.Response { return signIn(p.replicas[i%2], email, "wrong") }
}

func (p replicaPair) reload() {
	for _, s := range p.replicas {
		s.Reload()
	}
}

func (p replicaPair) assertHome(t *testing.T, greeting, limit string) {
	t.Helper()
	for i := range p.replicas {
		got := p.getHome(i).AssertStatus(t, 200)
		if gotLimit := got.Header.Get("X-RateLimit-Limit"); got.Body != greeting+"\n" || gotLimit != limit {
			t.Fatalf("replica %d responded %q with limit %s, want %q with %s", i, got.Body, gotLimit, greeting, limit)
		}
	}
}

func (p replicaPair) assertNoRequestFailsDuringReload(t *testing.T) {
	recipetest.ReplaceInFile(t, p.limits, `"limit": 30,`, `"limit": 1000000,`)
	p.reload()
	p.assertHome(t, "Hello", "1000000")

	var (
		callers       sync.WaitGroup
		done          atomic.Bool
		responseCount atomic.Int64
	)
	defer callers.Wait()
	defer done.Store(true)
	for i := range 4 {
		callers.Go(func() {
			for !done.Load() {
				if got := p.getHome(i); got.Status != 200 {
					t.Errorf("a request failed during a reload: %d %s", got.Status, got.Body)
					return
				}
				responseCount.Add(1)
			}
		})
	}
	waitForTraffic := func() {
		target := responseCount.Load() + 20
		testserver.WaitUntil(t, recipetest.WaitTimeout, "20 more responses", func() bool { return responseCount.Load() >= target })
	}
	waitForTraffic()
	recipetest.ReplaceInFile(t, p.limits, `"limit": 1000000,`, `"limit": 2000000,`)
	recipetest.ReplaceInFile(t, p.settings, "Hello", "Welcome")
	for range 3 {
		p.reload()
		waitForTraffic()
	}
	p.assertHome(t, "Welcome", "2000000")
}

func (p replicaPair) assertInvalidFilesAreRejected(t *testing.T) {
	recipetest.ReplaceInFile(t, p.limits, `"limit": 2000000,`, `"limit": 1,,`)
	recipetest.ReplaceInFile(t, p.settings, "Welcome", "")
	p.reload()
	for _, s := range p.replicas {
		s.WaitForOutput(`config reload failed.*service-limits\.json`)
		s.WaitForOutput(`config reload failed.*greeting: is required`)
	}
	p.assertHome(t, "Welcome", "2000000")
}

func (p replicaPair) assertLoginsLimitedDuringOutage(t *testing.T) {
	recipetest.AssertParallelStatuses(t, map[int]int{401: 5, 429: 15}, p.newGuessRequest("before@example.com"))
	p.valkey.Kill()

	// Each replica now counts in its own memory, and still enforces the lockouts that it has cached.
	recipetest.AssertParallelStatuses(t, map[int]int{401: 10, 429: 10}, p.newGuessRequest("during@example.com"))
	recipetest.AssertParallelStatuses(t, map[int]int{429: 2}, p.newGuessRequest("before@example.com"))
	for _, s := range p.replicas {
		signIn(s, demoEmail, p.password).AssertStatus(t, 200)
		recipetest.Get(s.OpsURL+"/readyz").AssertStatus(t, 200)
	}
}

func (p replicaPair) assertSharedCountingResumes(t *testing.T) {
	p.valkey.Restart()
	for _, s := range p.replicas {
		testserver.WaitUntil(t, recipetest.WaitTimeout, "the breaker to close", func() bool {
			return strings.Contains(recipetest.Get(s.OpsURL+"/metrics").Body, `breaker_open{component="http-ratelimiter"} 0`)
		})
	}
	recipetest.AssertParallelStatuses(t, map[int]int{401: 5, 429: 15}, p.newGuessRequest("after@example.com"))
}
