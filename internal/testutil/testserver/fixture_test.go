package testserver

import (
	"context"
	"testing"

	"github.com/valkey-io/valkey-go"
)

func incr(ctx context.Context, client valkey.Client) (int64, error) {
	return client.Do(ctx, client.B().Incr().Key("k").Build()).AsInt64()
}

func dial(t *testing.T, addr string) valkey.Client {
	t.Helper()
	option := newAdminOption(addr)
	option.AlwaysPipelining = true
	client, err := valkey.NewClient(option)
	requireNoError(t, err)
	t.Cleanup(client.Close)
	return client
}
