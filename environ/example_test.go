package environ_test

import (
	"fmt"
	"log"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/environ"
)

// The environment overrides the code for one queue.
func Example() {
	env, err := environ.Parse([]string{ // in place of os.Environ()
		"ACKQ_QUEUE_PAYMENTS_EU_WORKERS=32",
		"ACKQ_QUEUE_PAYMENTS_EU_ATTEMPTS=10",
		"ACKQ_QUEUE_PAYMENTS_EU_PAUSED=yes",
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := env.CheckNames("payments.eu"); err != nil {
		log.Fatal(err)
	}
	cfg, err := env.Consumer(consumer.Config{Queue: "payments.eu", Workers: 8})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cfg.Workers, cfg.Retry.MaxAttempts, env.Paused(cfg.Queue))
	// Output: 32 10 true
}

// Every mistake is reported at once.
func ExampleParse() {
	_, err := environ.Parse([]string{"ACKQ_ULR=amqp://user:secret@rabbit", "ACKQ_DRAIN=30"})
	fmt.Println(err)
	// Output:
	// environ: ACKQ_DRAIN: it has no unit; add one, as in 500ms, 30s or 5m
	// environ: ACKQ_ULR is not a variable of ackq; did you mean ACKQ_URL?
}
