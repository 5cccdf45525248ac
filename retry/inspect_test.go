package retry_test

import (
	"fmt"
	"time"

	"github.com/ackq/ackq/retry"
)

func ExampleInspect() {
	ctx, _, conn, stop := start()
	defer stop()
	check(retry.Declare(ctx, conn, "payments", 500*time.Millisecond))

	tiers, err := retry.Inspect(ctx, conn, "payments")
	check(err)
	for _, q := range tiers {
		fmt.Println(q.Name, q.Tier, q.Ready)
	}
	// Output:
	// payments.retry.125ms 125ms 0
	// payments.retry.250ms 250ms 0
	// payments.retry.500ms 500ms 0
}
