package valkeypeer

import (
	"strings"
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestErrorHints_TLSMisconfiguration(t *testing.T) {
	t.Parallel()
	s := testserver.StartTLS(t)
	connect := func(url string) error { return New(WithURL(url)).Init(t.Context(), nil) }
	assertError(t, connect("redis://:"+secret+"@"+s.Addr()), "write valkeys:// or rediss://")
	assertError(t, connect("rediss://"+s.Server.Addr()+"?dial_timeout=500ms"), "write valkey:// or redis://")
	assertError(t, connect("rediss://"+s.Addr()), "set tls_ca_file")
	assertError(t, connect(s.URL()+"&tls_server_name=other.example"), "set tls_server_name")

	s.Kill()
	if err := connect("redis://" + s.Addr()); err == nil || strings.Contains(err.Error(), "TLS") {
		t.Errorf("a closed port: %v; want an error with no TLS hint", err)
	}
}
