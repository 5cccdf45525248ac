package integration_test

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/stream"
)

// A site is a vhost to check.
type site struct {
	*testing.T
	vhost string
	mq    *rig.Rig
	cfg   check.Config
}

func newSite(t *testing.T, queues ...string) *site {
	t.Parallel()
	s := &site{T: t, cfg: check.Config{ManagementURL: mq.ManagementURL(t)}}
	s.vhost, s.cfg.URL = mq.OwnVhost(t)
	s.mq = mq.InVhost(t, s.vhost)
	for _, name := range queues {
		s.cfg.Queues = append(s.cfg.Queues, check.Queue{Name: name})
	}
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) dial() *broker.Conn {
	s.Helper()
	conn, err := broker.Dialer{Logger: rig.NewLogs(s).Logger()}.Dial(s.Context(), s.cfg.URL)
	s.must(err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn
}

// addUser adds a user whose password is "secret", and who has no permission.
func (s *site) addUser(name, tag string) string {
	name += s.vhost
	mq.CallManagementAPI(s, "PUT", map[string]string{"password": "secret", "tags": tag}, "users", name)
	s.Cleanup(func() { mq.CallManagementAPI(s, "DELETE", nil, "users", name) })
	return name
}

func (s *site) permit(user, pattern string) {
	mq.CallManagementAPI(s, "PUT", map[string]string{"configure": pattern, "write": pattern, "read": pattern}, "permissions", s.vhost, user)
}

// asWorker makes the check judge a new user, with the administrator's login.
func (s *site) asWorker(name string) string {
	admin, err := url.Parse(s.cfg.URL)
	s.must(err)
	user := s.addUser(name, "")
	s.cfg.ManagementURL = strings.Replace(s.cfg.ManagementURL, "//", "//"+admin.User.String()+"@", 1)
	s.cfg.URL = mq.URLFor(s, user, "secret", s.vhost)
	return user
}

// findings returns those of a level, or all for "".
func (s *site) findings(level check.Level) []check.Finding {
	s.Helper()
	report, err := check.Run(s.Context(), s.cfg)
	if len(report.Findings) == 0 {
		s.must(err)
	}
	return slices.DeleteFunc(report.Findings, func(f check.Finding) bool { return level != "" && f.Level != level })
}

// finds expects exactly these findings of a level, each as "queue key policy".
func (s *site) finds(level check.Level, want ...string) []check.Finding {
	s.Helper()
	findings, got := s.findings(level), map[string]bool{}
	for _, f := range findings {
		got[strings.TrimSpace(f.Queue+" "+f.Key+" "+f.Policy)] = true
	}
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(slices.Sorted(maps.Keys(got)), want) {
		s.Fatalf("found %q\nwant %q\n%v", slices.Sorted(maps.Keys(got)), want, findings)
	}
	return findings
}

// obey runs the commands with rabbitmqctl, after a shell has taken them apart.
func (s *site) obey(findings []check.Finding) {
	s.Helper()
	done := map[string]bool{"": true}
	for _, f := range findings {
		if !done[f.Command] {
			done[f.Command] = true
			out, err := exec.Command("bash", "-c", `rabbitmqctl() { printf '%s\0' "$@"; }; `+f.Command).Output()
			s.must(err)
			mq.Ctl(s, strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")...)
		}
	}
}

func TestCheckPassesABareBroker(t *testing.T) {
	s := newSite(t, "q")
	s.cfg.Queues = append(s.cfg.Queues, check.Queue{Name: "c", Options: broker.QueueOptions{Type: broker.Classic}})
	s.cfg.Streams = []check.Stream{{Name: "s", Group: "g", Options: stream.Options{Partitions: 2}}}
	s.finds("")
	conn := s.dial()
	s.must(conn.DeclareQueue(t.Context(), "q", broker.QueueOptions{}))
	s.must(conn.DeclareQueue(t.Context(), "c", broker.QueueOptions{Type: broker.Classic}))
	s.must(retry.Declare(t.Context(), conn, "q", 250*time.Millisecond))
	s.must(stream.Declare(t.Context(), conn, "s", stream.Options{Partitions: 2}))
	s.cfg.Queues, s.cfg.Streams = []check.Queue{{Name: "q"}, {Name: "c"}, {Name: "s@g"}}, nil
	s.finds("")
	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "p", Pattern: "^s-", Definition: map[string]any{"max-length-bytes": 5}})
	s.finds("", "s-0 max-length-bytes p", "s-1 max-length-bytes p")
}

// Each queue is matched by a harmful policy and, above that, by one that the broker
// may or may not use. The check must foretell which, before the queue exists.
func TestCheckMatchesAsTheBrokerDoes(t *testing.T) {
	s := newSite(t)
	keys := map[string]any{
		"expires": 1 << 30, "message-ttl": 1 << 30, "max-length": 9, "overflow": "reject-publish", "delivery-limit": 9, "dead-letter-exchange": "x",
		"dead-letter-routing-key": "k", "dead-letter-strategy": "at-least-once", "consumer-timeout": 1 << 30, "max-in-memory-length": 9,
		"max-in-memory-bytes": 9, "queue-mode": "lazy", "queue-version": 2, "queue-leader-locator": "balanced", "target-group-size": 1,
		"max-age": "1Y", "stream-max-segment-size-bytes": 1 << 20, "stream-filter-size-bytes": 16, "initial-cluster-size": 1,
	}
	if !mq.AtLeast(t, 4, 0) {
		keys["ha-mode"], keys["queue-master-locator"] = "all", "random"
	}
	var rivals []rig.Policy
	for key, value := range keys {
		rivals = append(rivals, rig.Policy{Pattern: ".*", Definition: map[string]any{key: value}})
	}
	harmless := map[string]any{"consumer-timeout": 1 << 30}
	for _, applyTo := range []string{"all", "exchanges", "classic_queues", "quorum_queues", "streams"} {
		rivals = append(rivals, rig.Policy{Pattern: ".*", ApplyTo: applyTo, Definition: harmless})
	}
	for _, pattern := range []string{`^(?!q)`, `(?<=ss)ic$`, `(?i)^QUO`, `^\w++m$`, `(s)\1`, `^[[:alpha:]]{6}$`, `\Qre\E`, `^class.{2}\z`} {
		rivals = append(rivals, rig.Policy{Pattern: pattern, Definition: harmless})
	}

	// Another vhost has the queues, so that the check of this one cannot ask the broker.
	twin, _ := mq.OwnVhost(t)
	s.cfg.Queues = []check.Queue{{Name: "quorum"}, {Name: "classic", Options: broker.QueueOptions{Type: broker.Classic}}}
	s.cfg.Streams = []check.Stream{{Name: "stream"}}
	kinds := []string{"quorum", "classic", "stream"}
	for _, kind := range kinds {
		mq.InVhost(t, twin).Declare(t, kind, kind, nil)
	}
	for _, vhost := range []string{s.vhost, twin} {
		mq.SetPolicy(t, vhost, rig.Policy{Name: "harmful", Pattern: ".*", Definition: map[string]any{"max-length-bytes": 1 << 30}})
	}
	for _, rival := range rivals {
		rival.Name, rival.Priority = "rival", 1
		mq.SetPolicy(t, s.vhost, rival)
		mq.SetPolicy(t, twin, rival)
		findings := s.findings("")
		for _, kind := range kinds {
			foretold := slices.ContainsFunc(findings, func(f check.Finding) bool { return f.Queue == kind && f.Policy == "harmful" })
			if actual := policyOf(t, twin, kind); foretold != (actual == "harmful") {
				t.Errorf("beside %+v the %s queue has the policy %q, and the check found %v", rival, kind, actual, findings)
			}
		}
	}
}

func TestCheckMendsPolicies(t *testing.T) {
	const odd = `a'b $x (é)+`
	s := newSite(t, "q", odd)
	s.mq.Declare(t, "q.dlq", "quorum", amqp.Table{"x-delivery-limit": int64(1<<31 - 1)}) // as the first release did
	s.mq.Declare(t, odd, "classic", nil)
	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "all", Pattern: `^(?!amq\.)q\.`, Priority: 2000, Definition: map[string]any{"max-length": 5, "delivery-limit": 5}})
	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "odd", Pattern: `\+$`, Definition: map[string]any{"expires": 1 << 30, "queue-version": 2}})
	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "tidy", Pattern: `^q\.retry`, Operator: true, Definition: map[string]any{"expires": 1 << 30}})
	s.obey(s.finds(check.Danger, "q.dlq max-length all", "q.dlq delivery-limit all", odd+" expires odd", "q.retry.125ms expires tidy"))
	s.finds("")

	s.mq.Fill(t, "q.dlq", 12)
	rig.Eventually(t, "the dead-letter queue holds all", func() bool { return s.mq.Ready(t, "q.dlq") == 12 })
	if kept := mq.CallManagementAPI(t, "GET", nil, "policies", s.vhost, policyOf(t, s.vhost, odd)); !strings.Contains(string(kept), `"definition":{"queue-version":2}`) {
		t.Errorf("the queue's policy is now %s", kept)
	}
}

func TestCheckMendsStreamsAndExchanges(t *testing.T) {
	s := newSite(t, "s@g")
	s.mq.Declare(t, "s", "stream", amqp.Table{"x-max-age": "7D"})
	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "p", Pattern: ".*", ApplyTo: "all", Definition: map[string]any{"max-age": "1h", "alternate-exchange": "other"}})
	s.obey(s.finds("", "s max-age p", "s@g.dlx alternate-exchange p"))
	s.finds("")
}

// There a new Q.dlq has no x-overflow.
func TestCheckInAVhostThatIsNotASCII(t *testing.T) {
	s := newSite(t, "q")
	s.vhost += "é"
	mq.CallManagementAPI(t, "PUT", struct{}{}, "vhosts", s.vhost)
	t.Cleanup(func() { mq.CallManagementAPI(t, "DELETE", nil, "vhosts", s.vhost) })
	s.cfg.URL = mq.InVhost(t, s.vhost).URL(t)
	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "p", Pattern: `^q\.dlq$`, Definition: map[string]any{"max-length": 5}})
	s.finds(check.Danger, "q.dlq max-length p")
	s.must(s.dial().DeclareQueue(t.Context(), "q", broker.QueueOptions{}))
	s.finds(check.Danger, "q.dlq max-length p")
}

func TestCheckNeedsTags(t *testing.T) {
	s := newSite(t, "q")
	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "p", Pattern: `^q\.dlq$`, Operator: true, Definition: map[string]any{"delivery-limit": 5}})
	mq.CallManagementAPI(t, "PUT", map[string]int{"value": 100}, "vhost-limits", s.vhost, "max-connections")
	for tag, unread := range map[string][]string{
		"management": {"connections", "permissions"}, "policymaker": {"connections", "permissions"}, "monitoring": {"permissions"}, "administrator": nil,
	} {
		user := s.addUser(tag, tag)
		s.cfg.URL = mq.URLFor(t, user, "secret", s.vhost)
		if _, err := check.Run(t.Context(), s.cfg); tag != "administrator" && (!errors.Is(err, check.ErrUnchecked) || !strings.Contains(err.Error(), "a permission in that vhost")) {
			t.Errorf("%s, outside the vhost: %v", tag, err)
		}
		s.permit(user, ".*")
		s.finds(check.Danger, "q.dlq delivery-limit p")
		for _, f := range s.finds(check.Unchecked, unread...) {
			if want := map[string]string{"connections": "monitoring tag", "permissions": "administrator tag"}[f.Key]; !strings.Contains(f.Problem, want) {
				t.Errorf("%s: %v", tag, f)
			}
		}
	}
	s.cfg.URL = mq.URLFor(t, s.addUser("untagged", ""), "secret", s.vhost)
	if _, err := check.Run(t.Context(), s.cfg); !errors.Is(err, check.ErrUnchecked) || !strings.Contains(fmt.Sprint(err), "management tag") || strings.Contains(err.Error(), "secret") {
		t.Errorf("with no tag: %v", err)
	}
}

func TestCheckWithAToken(t *testing.T) {
	s := newSite(t, "q")
	issuer := mq.Issuer(t)
	issuer.Scope += " rabbitmq.tag:management"
	s.cfg.URL, s.cfg.Token = "amqp://localhost/"+s.vhost, issuer.Token(time.Now().Add(time.Hour))
	s.finds("", "permissions")
	s.cfg.SkipPermissions = true
	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "p", Pattern: `^q\.dlq$`, Definition: map[string]any{"message-ttl": 5}})
	s.finds("", "q.dlq message-ttl p")
}
