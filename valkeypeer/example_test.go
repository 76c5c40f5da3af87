package valkeypeer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ratelimiter/ratelimiter/host"
	"github.com/ratelimiter/ratelimiter/valkeypeer"
)

// The server comes from VALKEY_URL or from valkey.json, which can rotate the password while the program runs.
func Example() {
	peer := valkeypeer.New(valkeypeer.WithConfigSource("valkey", "valkey.json"), valkeypeer.WithKeyPrefix("shop"))
	h := host.New(host.Options{Components: []host.Component{peer}})
	ctx := context.Background()
	if err := h.Init(ctx); err != nil {
		log.Fatal(err)
	}

	client := peer.Client()
	fmt.Println(client.Do(ctx, client.B().Incr().Key(peer.Key("visits")).Build()).AsInt64())

	if err := h.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExamplePeer_Key() {
	peer := valkeypeer.New(valkeypeer.WithKeyPrefix("shop"))
	fmt.Println(peer.Key("cart", "42"))
	// Output: shop:cart:42
}
