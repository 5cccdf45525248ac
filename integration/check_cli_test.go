//go:build unix

package integration_test

import (
	"context"
	"testing"

	"github.com/ackq/ackq/integration/internal/rig"
)

func TestCheckCommand(t *testing.T) {
	s := newSite(t)
	c := &cli{&bed{t: t, ctx: context.Background()}, build(t, "cmd/ackq")}
	where := []string{"check", "q", "--url", s.cfg.URL, "--management-url", s.cfg.ManagementURL + "/#/queues"}
	c.ackq("", 0, "0 dangers and 0 warnings", where...)
	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "p", Pattern: ".*", Definition: map[string]any{"delivery-limit": 5}})
	c.ackq("", 6, "rabbitmqctl set_policy -p "+s.vhost+" --apply-to queues --priority 1000 ackq ", where...)
}
