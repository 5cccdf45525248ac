package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/httpapi"
)

const (
	keyMaxQueues      = "max-queues"
	keyMaxConnections = "max-connections"
	keyMaxChannels    = "max-channels"

	connectionsPerWorker = 2 // one broker.Conn opens two

	// The default retry policy has delays from firstRetry to lastRetry.
	firstRetry = time.Second
	lastRetry  = 8 * time.Second
)

// A quota compares one limit of a vhost or a user with what a process needs.
type quota struct {
	key, subject string
	limit        int64
	required     int64  // below this work cannot proceed
	recommended  int64  // below this it may wait
	danger       string // what happens in each case
	warning      string
}

func (q *quota) exceeded() bool { return q.limit >= 0 && q.limit < q.recommended }

func (q *quota) finding(command string) Finding {
	f := Finding{Level: Warning, Key: q.key, Command: command}
	effect := q.warning
	if q.limit < q.required {
		f.Level, effect = Danger, q.danger
	}
	f.Problem = fmt.Sprintf("%s has %s %d, so %s", q.subject, q.key, q.limit, effect)
	return f
}

// checkQuotas gives all findings the same command, because the command replaces every limit of
// the vhost or user.
func checkQuotas(limits table, quotas []quota, command func(definition string) string) (findings []Finding) {
	quotas = slices.DeleteFunc(quotas, func(q quota) bool { return !q.exceeded() })
	raised := maps.Clone(limits)
	for _, q := range quotas {
		raised[q.key] = q.recommended
	}
	for _, q := range quotas {
		findings = append(findings, q.finding(command(toJSON(raised))))
	}
	return findings
}

func readLimits(ctx context.Context, c *httpapi.Client, path ...string) (table, error) {
	var all []struct{ Value table }
	if err := c.Get(ctx, &all, "", path...); err != nil || len(all) == 0 {
		return nil, err
	}
	return all[0].Value, nil
}

// limit returns -1 for none.
func (t table) limit(key string) int64 {
	if n, ok := number(t[key]); ok {
		return n
	}
	return -1
}

type connection struct {
	User, Vhost string
	Channels    int64
}

// readConnections returns the connections of the login's user, or all of them if the login has the
// monitoring tag.
func readConnections(ctx context.Context, c *httpapi.Client, query string) (list []connection, all bool, err error) {
	var login struct {
		Name string
		Tags []string
	}
	if err := c.Get(ctx, &login, "", "whoami"); err != nil {
		return nil, false, err
	}
	all = slices.Contains(login.Tags, "monitoring") || slices.Contains(login.Tags, "administrator")
	if !all && login.Name != c.WorkerUser {
		return nil, false, httpapi.ErrNotMonitoring
	}
	return list, all, c.Get(ctx, &list, query, "connections")
}

func checkLimits(ctx context.Context, c *httpapi.Client, v *vhost, p *plan, levelsDenied bool) []Finding {
	return append(checkVhostLimits(ctx, c, v, p, levelsDenied), checkUserLimits(ctx, c, p)...)
}

func checkVhostLimits(ctx context.Context, c *httpapi.Client, v *vhost, p *plan, levelsDenied bool) (findings []Finding) {
	subject := fmt.Sprintf("vhost %q", v.name)
	limits, err := readLimits(ctx, c, "vhost-limits", v.name)
	if err != nil {
		return []Finding{uncheckedFinding("limits", "the limits of "+subject, err, "the monitoring tag")}
	}
	required, recommended := p.newQueues(v, levelsDenied)
	have := int64(len(v.queues))
	var quotas []quota
	if recommended > 0 {
		quotas = append(quotas, quota{
			key: keyMaxQueues, subject: subject, limit: limits.limit(keyMaxQueues), required: min(required, 1) * (have + required), recommended: have + recommended,
			danger:  fmt.Sprintf("beside its %d queues there is no room for the %d that the workers need to start and to retry", have, required),
			warning: fmt.Sprintf("beside its %d queues there is no room for all the %d that ackq may declare, and a retry whose delay queue is refused is late, or waits for room", have, recommended),
		})
	}
	if limit := limits.limit(keyMaxConnections); limit >= 0 {
		list, all, err := readConnections(ctx, c, "disable_stats=true")
		if err == nil && !all {
			err = httpapi.ErrNotMonitoring
		}
		if err != nil {
			findings = append(findings, uncheckedFinding("connections", "how many connections there are to "+subject+", which limits them", err, "the monitoring tag"))
		}
		quotas = append(quotas, connectionQuota(subject, limit, c.WorkerUser, slices.DeleteFunc(list, func(one connection) bool { return one.Vhost != v.name })))
	}
	return append(findings, checkQuotas(limits, quotas, func(definition string) string {
		return rabbitmqctl("set_vhost_limits", v.vhostOption(), definition)
	})...)
}

// connectionQuota assumes that the user's own connections belong to running workers, such as the caller.
func connectionQuota(subject string, limit int64, user string, open []connection) quota {
	total := int64(len(open))
	others := int64(len(slices.DeleteFunc(open, func(one connection) bool { return one.User == user })))
	return quota{
		key: keyMaxConnections, subject: subject, limit: limit, required: others + connectionsPerWorker, recommended: total + connectionsPerWorker,
		danger:  fmt.Sprintf("with %d in use by other users a worker cannot have the %d connections that it needs", others, connectionsPerWorker),
		warning: fmt.Sprintf("with %d in use one more worker, as in a deploy, cannot have its %d connections", total, connectionsPerWorker),
	}
}

func checkUserLimits(ctx context.Context, c *httpapi.Client, p *plan) (findings []Finding) {
	subject := fmt.Sprintf("user %q", c.WorkerUser)
	if c.WorkerUser == "" { // only the broker's own users have limits
		return nil
	}
	limits, err := readLimits(ctx, c, "user-limits", c.WorkerUser)
	if httpapi.NotFound(err) {
		return nil
	} else if err != nil {
		return []Finding{uncheckedFinding("limits", "the limits of "+subject, err, "the administrator tag")}
	}
	if limits.limit(keyMaxConnections) < 0 && limits.limit(keyMaxChannels) < 0 {
		return nil
	}
	// Only the list without statistics is up to date. Only the list with statistics counts channels.
	open, _, err := readConnections(ctx, c, "disable_stats=true")
	var counted []connection
	if err == nil {
		counted, _, err = readConnections(ctx, c, "columns=user,channels")
	}
	if err != nil { // current use can cause only a warning, not a danger
		f := uncheckedFinding("connections", "how many connections and channels "+subject+" has, which are limited", err, "the monitoring tag")
		f.Level = Warning
		findings = append(findings, f)
	}
	var used int64
	for _, one := range counted {
		if one.User == c.WorkerUser {
			used += one.Channels
		}
	}
	need, optional := p.channels()
	quotas := []quota{
		connectionQuota(subject, limits.limit(keyMaxConnections), c.WorkerUser, slices.DeleteFunc(open, func(one connection) bool { return one.User != c.WorkerUser })),
		{
			key: keyMaxChannels, subject: subject, limit: limits.limit(keyMaxChannels), required: need, recommended: used + need + optional,
			danger:  fmt.Sprintf("a worker cannot have the %d channels that it needs", need),
			warning: fmt.Sprintf("with %d in use one more worker, as in a deploy, cannot have its %d channels", used, need+optional),
		},
	}
	return append(findings, checkQuotas(limits, quotas, func(definition string) string {
		return rabbitmqctl("set_user_limits", nil, c.WorkerUser, definition)
	})...)
}

// newQueues counts the missing queues: those that the default settings need, and all of them.
func (p *plan) newQueues(v *vhost, levelsDenied bool) (required, all int64) {
	all = int64(len(p.partitioned)) + p.groupReaders() // a member's own queue
	for _, r := range p.readers {
		for _, partition := range r.partitions {
			if r.group != "" && v.queues[r.withGroup(partition)+".lock"] == nil {
				required, all = required+1, all+1
			}
		}
	}
	if slices.ContainsFunc(p.workers, p.usesLevels) {
		all++ // the lock of the count queues
	}
	forRetries := p.retryQueues(v, levelsDenied)
	for _, q := range p.queues {
		if q.role == roleDead && !p.noDeclare {
			all++ // its probe queue
		}
		if q.info != nil || q.role == roleExchange || p.noDeclare && q.role != roleNotes {
			continue
		}
		switch {
		case forRetries[q.name]:
			required++
		case q.role == roleDelay && q.tier > delay.Min && !levelsDenied: // the levels take its place
			continue
		case q.role != roleDelay && q.role != roleChanges && q.role != roleNotes && !q.isShared():
			required++
		}
		all++
	}
	return required, all
}

// channels counts the channels that one process reserves, as docs/connections.md lists them.
// Without the optional ones a stream's group only does not balance.
func (p *plan) channels() (required, optional int64) {
	n := 1 + 2*len(p.workers) + len(p.readers)
	for _, q := range p.partitioned {
		n += 2 - (q.Count - 1) // two for its group, and its partitions publish on one
	}
	if slices.ContainsFunc(p.workers, p.usesSuspectsQueue) {
		n++
	}
	for _, r := range p.readers {
		if n += len(r.partitions); r.group != "" {
			n += len(r.partitions)
		}
	}
	return int64(n), 2 * p.groupReaders()
}

func (p *plan) groupReaders() (n int64) {
	for _, r := range p.readers {
		if r.group != "" {
			n++
		}
	}
	return n
}
