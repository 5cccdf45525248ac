package broker_test

import (
	"fmt"

	"github.com/ackq/ackq/broker"
)

func ExampleSplitURLs() {
	urls, err := broker.SplitURLs("amqp://mq1:5672,mq2:5672/orders?heartbeat=5")
	check(err)
	for _, url := range urls {
		fmt.Println(url)
	}
	// Output:
	// amqp://mq1:5672/orders?heartbeat=5
	// amqp://mq2:5672/orders?heartbeat=5
}
