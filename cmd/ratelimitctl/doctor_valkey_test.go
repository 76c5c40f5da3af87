package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/limitertest"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// assertHealthy asserts that doctor passes every check on url, and that its output contains topology.
func assertHealthy(t *testing.T, url, topology string) {
	t.Helper()
	runDoctorCommand(t, 0, url).assertContains(topology, "note  TLS         off",
		"ok    scripts", "ok    keys", "ok    eviction", "ok    listing", "ok    round trip", "ok    clock")
}

func TestDoctor_StandaloneServer(t *testing.T) {
	t.Parallel()
	assertHealthy(t, testserver.Start(t).URL(), "one server")
}

func TestDoctor_Sentinel(t *testing.T) {
	t.Parallel()
	assertHealthy(t, testserver.StartSentinel(t).URL(), "reported by the sentinels")
}

func TestDoctor_ValkeyTLS(t *testing.T) {
	t.Parallel()
	server := testserver.StartTLS(t)
	runDoctorCommand(t, 0, server.URL()).assertContains("ok    TLS").assertNotContains(server.Password)
	runDoctorCommand(t, exitWarnings, server.URL()+"&tls_skip_verify=true").assertContains("WARN  TLS", "impersonate the server")
	runDoctorCommand(t, exitStore, "valkeys://"+server.Addr()).assertContains("FAIL  connection", "set tls_ca_file")
	runDoctorCommand(t, exitStore, "valkey://"+server.Addr()).assertContains("FAIL  connection", "valkeys://")
	runDoctorCommand(t, exitStore, strings.Replace(server.URL(), server.Password, "hunter2", 1)).assertContains("check the user and the password").assertNotContains("hunter2")
	server.Kill()
	runDoctorCommand(t, exitStore, server.URL()).assertContains("no server is listening")
}

func TestDoctor_ReportsMissingACLRule(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t)
	url := limitertest.AsUser(server.URL())
	limitertest.Grant(t, server, limitertest.ServerACL)
	runDoctorCommand(t, 0, url).assertContains("+info is optional", "+scan is optional")

	for rule, wantMessage := range map[string]string{
		"+eval": "FAIL  scripts", "+evalsha": "FAIL  scripts", "+time": "command TIME", "+del": "command DEL", "+pexpire": "command PEXPIRE",
		"+ping": "grant this user +ping", "~rl#*": "limiter's keys", "~rl:*": "needs ~rl:* and ~rl#*",
	} {
		limitertest.Grant(t, server, slices.DeleteFunc(slices.Clone(limitertest.ServerACL), func(r string) bool { return r == rule }))
		t.Run(rule, func(t *testing.T) { runDoctorCommand(t, exitStore, url).assertContains(wantMessage) })
	}
}

func TestDoctor_ChecksEveryClusterNode(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, 3, 0)
	assertHealthy(t, cluster.URL(), "a cluster of 3 primaries")

	assert.For(t).Must(cluster.Nodes[1].Do("ACL", "SETUSER", "default", "-set").ToString())
	runDoctorCommand(t, exitStore, cluster.URL()).assertContains("FAIL  scripts", "command SET", assert.For(t).Must(cluster.Nodes[1].Do("CLUSTER", "MYID").ToString()))
}

func TestDoctor_ServerEvictsKeysOrRejectsWrites(t *testing.T) {
	t.Parallel()
	server, primary := testserver.Start(t), testserver.Start(t)
	runOnServer := func(args ...string) { assert.For(t).Must(server.Do(args...).ToString()) }

	runOnServer("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "volatile-lru")
	runDoctorCommand(t, exitWarnings, server.URL()).assertContains("WARN  eviction", "volatile-lru", "noeviction")
	runOnServer("FLUSHALL")
	runOnServer("CONFIG", "SET", "maxmemory", "1", "maxmemory-policy", "noeviction")
	runDoctorCommand(t, exitStore, server.URL()).assertContains("FAIL  scripts", "raise maxmemory")
	runOnServer("CONFIG", "SET", "maxmemory", "0", "min-replicas-to-write", "1")
	runDoctorCommand(t, exitStore, server.URL()).assertContains("FAIL  scripts", "restore the replicas")
	runDoctorCommand(t, exitStore, server.URL()+"/99").assertContains("FAIL  connection", "no database with that index")
	runOnServer("CONFIG", "SET", "min-replicas-to-write", "0")
	runOnServer(append([]string{"REPLICAOF"}, strings.Split(primary.Addr(), ":")...)...)
	runDoctorCommand(t, exitStore, server.URL()).assertContains("FAIL  scripts", "give the primary's address")
}
