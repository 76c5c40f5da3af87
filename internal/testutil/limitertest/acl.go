package limitertest

import (
	"slices"
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/assert"
	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

// The minimal ACL rules, under which the conformance tests run.
var (
	ServerACL  = strings.Fields("~rl:* ~rl#* +ping +eval +evalsha +get +mget +exists +set +del +incr +incrby +pexpire +pttl +time")
	ClusterACL = strings.Fields("+cluster|slots +cluster|shards +asking") // in addition to ServerACL
	PrimaryACL = strings.Fields("+role")                                  // in addition to ServerACL, under Sentinel
	// SentinelACL is for the user on the Sentinel nodes.
	SentinelACL = strings.Fields(`+ping +subscribe +unsubscribe +sentinel|sentinels +sentinel|get-master-addr-by-name
		&+sentinel &+slave &+sdown &-sdown &+switch-master &+reboot`)
)

// User and Password are the credentials that [Grant] creates.
const (
	User     = "app"
	Password = "correct-horse"
)

// AsUser returns url with [User] and [Password] as its credentials.
func AsUser(url string) string {
	return strings.Replace(url, "://", "://"+User+":"+Password+"@", 1)
}

// Grant replaces the ACL rules of [User] on server with rules.
func Grant(t testing.TB, server *testserver.Server, rules []string) {
	t.Helper()
	assert.For(t).Must(server.Do(append([]string{"ACL", "SETUSER", User, "reset", "resetchannels", "on", ">" + Password}, rules...)...).ToString())
}

// Restrict calls [Grant] on each server, and [AssertNoACLDenials] at cleanup.
func Restrict(t *testing.T, rules []string, servers ...*testserver.Server) {
	for _, server := range servers {
		Grant(t, server, rules)
		t.Cleanup(func() { AssertNoACLDenials(t, server) })
	}
}

// AssertNoACLDenials checks that the ACL log of server has no denial of a required command. It ignores the optional
// commands, which set the client's info, list keys, and detect cluster mode and eviction.
func AssertNoACLDenials(t *testing.T, server *testserver.Server) {
	t.Helper()
	for _, entry := range assert.For(t).Must(server.Do("ACL", "LOG", "128").ToArray()) {
		field := assert.For(t).Must(entry.AsMap())["object"]
		object := assert.For(t).Must(field.ToString())
		// Redis 6.2 logs a command without its subcommand.
		optional := slices.Contains([]string{"client|setinfo", "cluster|slots", "cluster|shards", "client", "cluster", "info", "scan"}, object)
		if !optional {
			t.Errorf("the ACL denied access to %s", object)
		}
	}
}
