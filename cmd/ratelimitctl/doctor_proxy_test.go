package main

import (
	"testing"

	"github.com/ratelimiter/ratelimiter/internal/testutil/testserver"
)

func TestDoctor_ShardingProxyWithMultiKeyScripts(t *testing.T) {
	t.Parallel()
	url := testserver.StartShardingProxy(t).URL() + "?multi_key_scripts=true"
	runDoctorCommand(t, exitStore, url).assertContains("FAIL  proxy", "limits are not enforced", "set multi_key_scripts to false", "ok    clock")
}

func TestDoctor_ShardingProxy(t *testing.T) {
	t.Parallel()
	runDoctorCommand(t, 0, testserver.StartShardingProxy(t).URL()).
		assertContains("note  proxy", "multi_key_scripts", "ok    scripts", "note  listing", "ok    clock")
}
