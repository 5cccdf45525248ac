package environ_test

import (
	"fmt"
	"log"
	"strings"
	"testing"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/environ"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

func TestPartitionsOnlyReplacesACount(t *testing.T) {
	s := forQ(t, "PARTITIONS=8")
	same(t, s.Consumer, consumer.Config{Queue: "q", Partitions: 2}, consumer.Config{Queue: "q", Partitions: 8})
	same(t, s.Publisher, publisher.Config{Exchange: "other", Partitions: 2}, publisher.Config{Exchange: "other", Partitions: 2})

	_, plainQueue := s.Consumer(consumer.Config{Queue: "q"})
	_, plainExchange := s.Publisher(publisher.Config{Exchange: "q"})
	_, aStream := s.Stream(stream.Config{Stream: "q"})
	_, auto := forQ(t, "MODE=auto").Consumer(consumer.Config{Queue: "q", Partitions: 2})
	_, tooMany := environ.Parse([]string{"ACKQ_QUEUE_Q_PARTITIONS=1025"})
	_, mistyped := environ.Parse([]string{"ACKQ_QUEUE_Q_PARTITION=2"})
	for want, err := range map[string]error{
		"set Config.Partitions": plainQueue, "only the count": plainExchange, "no effect on a stream": aStream,
		"ACKQ_QUEUE_Q_MODE does not fit": auto, "1 to 1024": tooMany, "did you mean ACKQ_QUEUE_Q_PARTITIONS": mistyped,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q", err, want)
		}
	}
}

// One variable gives the publishers and the consumers of a queue their count of partitions.
func ExampleSettings_Publisher() {
	env, err := environ.Parse([]string{"ACKQ_QUEUE_ORDERS_PARTITIONS=24"})
	if err != nil {
		log.Fatal(err)
	}
	cfg, err := env.Publisher(publisher.Config{Exchange: "orders", Partitions: 12})
	fmt.Println(cfg.Partitions, err)
	// Output: 24 <nil>
}
