package integration_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
)

// A policyCase is a row of the table in docs/guarantees.md.
type policyCase struct {
	policy   definition
	operator bool
	released bool   // Q.dlq is as the first release declared it
	since43  bool   // earlier versions refuse the keys
	loses    string // the key to blame, if messages are lost
}

var policyCases = []policyCase{
	{policy: definition{"expires": 3000}, loses: "expires"},
	{policy: definition{"expires": 3000}, operator: true, loses: "expires"},
	{policy: definition{"message-ttl": 2000}, loses: "message-ttl"},
	{policy: definition{"message-ttl": 2000}, operator: true, loses: "message-ttl"},
	{policy: definition{"max-length": 5}},
	{policy: definition{"max-length": 5}, operator: true},
	{policy: definition{"max-length": 5}, released: true, loses: "max-length"},
	{policy: definition{"max-length": 5, "overflow": "reject-publish"}, released: true},
	{policy: definition{"max-length": 5, "overflow": "drop-head"}, loses: "max-length"},
	{policy: definition{"max-length": 5, "overflow": "reject-publish-dlx"}, loses: "max-length"},
	{policy: definition{"max-length-bytes": 50}},
	{policy: definition{"max-length-bytes": 50}, operator: true, released: true, loses: "max-length-bytes"},
	{policy: definition{"overflow": "drop-head"}},
	{policy: definition{"overflow": "reject-publish-dlx"}},
	{policy: definition{"delivery-limit": 5}},
	{policy: definition{"delivery-limit": 2}, operator: true, released: true},
	{policy: definition{"dead-letter-exchange": "nowhere", "dead-letter-routing-key": "nobody", "dead-letter-strategy": "at-most-once"}},
	{policy: definition{"consumer-timeout": 60000, "queue-leader-locator": "balanced", "target-group-size": 1}},
	{policy: definition{"max-in-memory-length": 1, "max-in-memory-bytes": 1}, operator: true},
	{policy: definition{"alternate-exchange": "amq.fanout"}},
	{policy: definition{"max-age": "1s", "stream-max-segment-size-bytes": 1000, "initial-cluster-size": 1}},
	{policy: definition{"queue-mode": "lazy", "queue-version": 2, "queue-master-locator": "client-local"}},
	{policy: definition{"delayed-retry-type": "all", "delayed-retry-min": 200, "delayed-retry-max": 200}, since43: true},
	{policy: definition{"consumer-disconnected-timeout": 1000}, since43: true},
}

func (c policyCase) String() string {
	name := strings.Join(slices.Sorted(maps.Keys(c.policy)), "+")
	if overflow, ok := c.policy["overflow"].(string); ok {
		name += "=" + overflow
	}
	if c.operator {
		name += ",operator"
	}
	if c.released {
		name += ",released"
	}
	return name
}

func (c policyCase) start(t *testing.T) *policyBed {
	t.Helper()
	if c.since43 && !mq.AtLeast(t, 4, 3) {
		t.Skip("these keys came with RabbitMQ 4.3")
	}
	b := newPolicyBed(t)
	if c.released {
		b.releasedParking()
	}
	p := rig.Policy{Pattern: ".*", ApplyTo: "all", Operator: c.operator, Definition: c.policy}
	if c.operator {
		p.ApplyTo = "queues"
	}
	mq.SetPolicy(t, b.vhost, p)
	return b
}

func TestEachPolicyKeepsEveryMessageOrIsReported(t *testing.T) {
	t.Parallel()
	guarantees, err := os.ReadFile("../docs/guarantees.md")
	dialMust(t, err)
	for _, c := range policyCases {
		t.Run(c.String(), func(t *testing.T) {
			for key := range c.policy {
				if !strings.Contains(string(guarantees), "`"+key+"`") {
					t.Errorf("docs/guarantees.md does not name %s", key)
				}
			}
			b := c.start(t)
			if c.loses == "" {
				b.keepsEveryMessage(3 * time.Second)
				return
			}
			t.Run("foretold", func(t *testing.T) {
				report, err := b.check(t)
				if !errors.Is(err, check.ErrDanger) || !slices.ContainsFunc(report.Findings, func(f check.Finding) bool {
					return f.Level == check.Danger && f.Key == c.loses && f.Operator == c.operator && f.Command != ""
				}) {
					t.Errorf("the check gave %v, with %v", err, report.Findings)
				}
			})
			r := b.startWork(12 * time.Second)
			b.reports(r.Consumer, c.loses)
		})
	}
}

// The policy is the one that the README shows.
func TestTheProtectivePolicyProtects(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("../README.md")
	dialMust(t, err)
	m := regexp.MustCompile(`rabbitmqctl set_policy --apply-to (\w+) --priority (\d+) (\w+)[\s\\]+'(.+?)' '(.+)'`).FindStringSubmatch(string(readme))
	if m == nil {
		t.Fatal("the README shows no policy")
	}
	protective := rig.Policy{ApplyTo: m[1], Name: m[3], Pattern: m[4]}
	protective.Priority, _ = strconv.Atoi(m[2])
	dialMust(t, json.Unmarshal([]byte(m[5]), &protective.Definition))
	for _, c := range policyCases {
		if c.loses == "" || c.operator { // no ordinary policy undoes an operator's
			continue
		}
		t.Run(c.String(), func(t *testing.T) {
			b := c.start(t)
			mq.SetPolicy(t, b.vhost, protective)
			b.keepsEveryMessage(9 * time.Second) // a quorum queue looks for its expiry every 5 s
			t.Run("checked", func(t *testing.T) {
				report, _ := b.check(t)
				for _, f := range report.Findings {
					if f.Queue != b.queue { // what the operator asks of that one stands
						t.Errorf("the check still finds %v", f)
					}
				}
			})
		})
	}
}

func (b *policyBed) check(t *testing.T) (check.Report, error) {
	t.Helper()
	return check.Run(b.ctx, check.Config{ManagementURL: mq.ManagementURL(t), URL: b.url, Queues: []check.Queue{{Name: b.queue}}})
}

// A policyRun is a worker with 8 messages to retry and 12 to dead-letter. Each is acked when it comes again.
type policyRun struct {
	*worker
	retried, replayed rig.Ledger
}

func (b *policyBed) startWork(delay time.Duration) *policyRun {
	b.t.Helper()
	r, first := new(policyRun), new(sync.Map)
	b.cfg.Workers = 20
	r.worker = b.run(func(_ context.Context, e *envelope.Envelope) error {
		at, again := first.LoadOrStore(e.ID, time.Now())
		switch retry := strings.HasPrefix(e.ID, "retry"); {
		case retry && !again:
			return e.RetryAfter(delay, errBoom)
		case !again:
			return e.DeadLetter(errBoom)
		case !retry:
			r.replayed.Handled(e.ID)
		case time.Since(at.(time.Time)) < delay-time.Millisecond:
			b.t.Errorf("%s ran after %v", e.ID, time.Since(at.(time.Time)))
		default:
			r.retried.Handled(e.ID)
		}
		return e.Ack()
	})
	b.await(r.Consumer, health.Subscribed)
	for i := range 20 {
		id, ledger := fmt.Sprint("retry-", i), &r.retried
		if i >= 8 {
			id, ledger = fmt.Sprint("dead-", i), &r.replayed
		}
		ledger.Sent(id)
		b.send(id)
		rig.Eventually(b.t, id+" has run", func() bool { _, ran := first.Load(id); return ran })
	}
	return r
}

func (b *policyBed) keepsEveryMessage(delay time.Duration) {
	b.t.Helper()
	r := b.startWork(delay)
	r.retried.Wait(b.t)
	for range 7 {
		b.browse(dlx.Filter{})
	}
	rig.Eventually(b.t, "every letter has been replayed", func() bool {
		if _, err := b.dead().Replay(b.ctx, dlx.Filter{Limit: 4}); !errors.Is(err, publisher.ErrRefused) {
			b.must(err)
		}
		return len(r.replayed.Lost()) == 0
	})
	b.must(r.stop(b.t))
	b.reportsNothing(r.Consumer)
}
