package brokerstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ackq/ackq/offset/brokerstore"
)

func Example() {
	ctx := context.Background()
	store, err := brokerstore.Dial(ctx, "rabbitmq-stream://guest:guest@localhost:5552/")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close() }()

	// The stream "orders" must exist.
	if err := store.Save(ctx, "billing", map[string]int64{"orders": 41}); err != nil {
		log.Print(err)
		return
	}
	fmt.Println(store.Load(ctx, "billing", "orders"))
}
