package check_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ackq/ackq/check"
)

func Example() {
	// This stands for a broker with the policy {"expires": 3600000} on `^payments\.retry\.`.
	management := newAPI("4.2.5").policy("tidy", `^payments\.retry\.`, 0, def{"expires": 3600000}).serve()
	defer management.Close()

	report, err := check.Run(context.Background(), check.Config{
		ManagementURL: management.URL, // such as http://localhost:15672
		URL:           "amqp://guest:guest@localhost:5672/",
		Queues:        []check.Queue{{Name: "payments"}},
	})
	for _, finding := range report.Findings {
		fmt.Println(finding)
		fmt.Println(finding.Command)
	}
	fmt.Println("may start:", err == nil, "danger:", errors.Is(err, check.ErrDanger))
	// Output:
	// danger: "payments.retry.125ms" and 63 more: policy "tidy" sets expires to 3600000, so the queue has no consumer, and is deleted with its messages after that many ms
	// rabbitmqctl set_policy -p / --apply-to queues --priority 1000 ackq '\.(dlq|dlq\.changes|suspects|retry\.(high\.)?[0-9]+m?s)$' '{"overflow":"reject-publish"}'
	// may start: false danger: true
}
