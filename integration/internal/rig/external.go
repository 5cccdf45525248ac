package rig

import (
	"context"
	"os/exec"
	"slices"
)

// external is a broker that somebody else runs.
type external struct{ address string }

func (external) String() string { return "the broker at ACKQ_TEST_URL" }
func (e external) url() string  { return e.address }
func (external) stop() error    { return nil }

// controlled is an external broker on which rabbitmqctl can be run.
type controlled struct {
	external
	rabbitmqctl
}

func useExternal(url string, ctl []string) backend {
	if len(ctl) == 0 {
		return external{url}
	}
	return controlled{external{url}, func(ctx context.Context, args []string) (string, error) {
		out, err := exec.CommandContext(ctx, ctl[0], slices.Concat(ctl[1:], args)...).CombinedOutput()
		return string(out), err
	}}
}
