package consumer_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
)

func TestNewNamesTheFieldAtFault(t *testing.T) {
	const valid = "conn is nil" // which is checked last
	exclusive := broker.QueueOptions{Exclusive: true}
	zero := func() backoff.BackOff { return new(backoff.ZeroBackOff) }
	for name, tc := range map[string]struct {
		cfg  consumer.Config
		want string
	}{
		"defaults":           {consumer.Config{Queue: "q"}, valid},
		"auto":               {consumer.Config{Queue: "q", Acking: acking.Auto}, valid},
		"unnamed, exclusive": {consumer.Config{QueueOptions: exclusive}, valid},
		"at the limits":      {consumer.Config{Queue: strings.Repeat("q", 238), Workers: 65535, Prefetch: prefetch.Fixed(65535)}, valid},

		"no queue":            {consumer.Config{}, "Config.Queue is empty"},
		"unnamed, undeclared": {consumer.Config{QueueOptions: exclusive, NoDeclare: true}, "Config.Queue is empty"},
		"long name":           {consumer.Config{Queue: strings.Repeat("q", 239)}, "Config.Queue"},
		"unknown mode":        {consumer.Config{Queue: "q", Acking: 2}, "Config.Acking"},
		"auto with prefetch":  {consumer.Config{Queue: "q", Acking: acking.Auto, Prefetch: prefetch.Fixed(5)}, "Config.Prefetch"},
		"auto with attempts":  {consumer.Config{Queue: "q", Acking: acking.Auto, Retry: retry.Policy{MaxAttempts: 1}}, "Config.Retry"},
		"auto with backoff":   {consumer.Config{Queue: "q", Acking: acking.Auto, Retry: retry.Policy{BackOff: zero}}, "Config.Retry"},
		"no window":           {consumer.Config{Queue: "q", Prefetch: prefetch.Fixed(0)}, "Config.Prefetch"},
		"negative attempts":   {consumer.Config{Queue: "q", Retry: retry.Policy{MaxAttempts: -1}}, "Config.Retry.MaxAttempts"},
		"nil backoff":         {consumer.Config{Queue: "q", Retry: retry.Policy{BackOff: func() backoff.BackOff { return nil }}}, "Config.Retry.BackOff"},
		"negative workers":    {consumer.Config{Queue: "q", Workers: -1}, "Config.Workers"},
		"too many workers":    {consumer.Config{Queue: "q", Workers: 65536}, "Config.Workers"},
		"negative timeout":    {consumer.Config{Queue: "q", HandlerTimeout: -1}, "Config.HandlerTimeout"},
		"negative drain":      {consumer.Config{Queue: "q", Drain: -1}, "Config.Drain"},
		"queue options":       {consumer.Config{Queue: "q", QueueOptions: broker.QueueOptions{DropOldest: true}}, "DropOldest"},
	} {
		t.Run(name, func(t *testing.T) {
			c, err := consumer.New(context.Background(), nil, tc.cfg)
			if c != nil || err == nil || !strings.HasPrefix(err.Error(), "consumer: ") || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("the error is %v, want one with %q", err, tc.want)
			}
			if got := tc.cfg.Validate(); tc.want == valid && got != nil || tc.want != valid && fmt.Sprint(got) != fmt.Sprint(err) {
				t.Errorf("Validate returned %v, and New %v", got, err)
			}
		})
	}
}

func ExampleConfig_Validate() {
	fmt.Println(consumer.Config{Queue: "payments", Workers: 8}.Validate())
	fmt.Println(consumer.Config{Queue: "payments", Workers: -1}.Validate())
	// Output:
	// <nil>
	// consumer: Config.Workers is -1; use 1 to 65535, or 0 for 1
}
