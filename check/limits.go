package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/topology"
)

const (
	keyMaxQueues      = "max-queues"
	keyMaxConnections = "max-connections"
	keyMaxChannels    = "max-channels"

	sockets = 2 // of one broker.Conn

	// The default retry policy waits for these tiers and those between.
	firstRetry = time.Second
	lastRetry  = 8 * time.Second
)

// A quota is one limit of a vhost or a user, against what a process needs.
type quota struct {
	key, of string
	limit   int64
	least   int64  // below this work cannot proceed
	enough  int64  // below this it may wait
	danger  string // what happens in each case
	warning string
}

func (q *quota) exceeded() bool { return q.limit >= 0 && q.limit < q.enough }

func (q *quota) finding(command string) Finding {
	f := Finding{Level: Warning, Key: q.key, Command: command}
	effect := q.warning
	if q.limit < q.least {
		f.Level, effect = Danger, q.danger
	}
	f.Problem = fmt.Sprintf("%s has %s %d, so %s", q.of, q.key, q.limit, effect)
	return f
}

// judgeQuotas gives all findings one command, since that replaces every limit of the vhost or user.
func judgeQuotas(limits table, quotas []quota, command func(definition string) string) (findings []Finding) {
	quotas = slices.DeleteFunc(quotas, func(q quota) bool { return !q.exceeded() })
	raised := maps.Clone(limits)
	for _, q := range quotas {
		raised[q.key] = q.enough
	}
	for _, q := range quotas {
		findings = append(findings, q.finding(command(toJSON(raised))))
	}
	return findings
}

func (c *client) limits(ctx context.Context, path ...string) (table, error) {
	var all []struct{ Value table }
	if err := c.get(ctx, &all, "", path...); err != nil || len(all) == 0 {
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

// connections returns those of the login's user, or with the monitoring tag all.
func (c *client) connections(ctx context.Context, query string) (list []connection, all bool, err error) {
	var login struct {
		Name string
		Tags []string
	}
	if err := c.get(ctx, &login, "", "whoami"); err != nil {
		return nil, false, err
	}
	all = slices.Contains(login.Tags, "monitoring") || slices.Contains(login.Tags, "administrator")
	if !all && login.Name != c.worker {
		return nil, false, errNotMonitoring
	}
	return list, all, c.get(ctx, &list, query, "connections")
}

var errNotMonitoring = &refusal{status: 401, reason: "Not monitor user"}

func judgeLimits(ctx context.Context, c *client, v *vhost, p *plan) []Finding {
	return append(judgeVhostLimits(ctx, c, v, p), judgeUserLimits(ctx, c, p)...)
}

func judgeVhostLimits(ctx context.Context, c *client, v *vhost, p *plan) (findings []Finding) {
	of := fmt.Sprintf("vhost %q", v.name)
	limits, err := c.limits(ctx, "vhost-limits", v.name)
	if err != nil {
		return []Finding{unread("limits", "the limits of "+of, err, "the monitoring tag")}
	}
	least, enough := p.newQueues(v)
	have := int64(len(v.queues))
	var quotas []quota
	if enough > 0 {
		quotas = append(quotas, quota{
			key: keyMaxQueues, of: of, limit: limits.limit(keyMaxQueues), least: min(least, 1) * (have + least), enough: have + enough,
			danger:  fmt.Sprintf("beside its %d queues there is no room for the %d that the workers need to start and to retry", have, least),
			warning: fmt.Sprintf("beside its %d queues there is no room for all the %d that ackq may declare, and a retry whose delay queue is refused waits", have, enough),
		})
	}
	if limit := limits.limit(keyMaxConnections); limit >= 0 {
		list, all, err := c.connections(ctx, "disable_stats=true")
		if err == nil && !all {
			err = errNotMonitoring
		}
		if err != nil {
			findings = append(findings, unread("connections", "how many connections there are to "+of+", which limits them", err, "the monitoring tag"))
		}
		quotas = append(quotas, connectionQuota(of, limit, c.worker, slices.DeleteFunc(list, func(one connection) bool { return one.Vhost != v.name })))
	}
	return append(findings, judgeQuotas(limits, quotas, func(definition string) string {
		return rabbitmqctl("set_vhost_limits", v.option(), definition)
	})...)
}

// connectionQuota takes the user's own connections for those of running workers, such as the caller.
func connectionQuota(of string, limit int64, user string, open []connection) quota {
	total := int64(len(open))
	others := int64(len(slices.DeleteFunc(open, func(one connection) bool { return one.User == user })))
	return quota{
		key: keyMaxConnections, of: of, limit: limit, least: others + sockets, enough: total + sockets,
		danger:  fmt.Sprintf("with %d in use by other users a worker cannot have the %d connections that it needs", others, sockets),
		warning: fmt.Sprintf("with %d in use one more worker, as in a deploy, cannot have its %d connections", total, sockets),
	}
}

func judgeUserLimits(ctx context.Context, c *client, p *plan) (findings []Finding) {
	of := fmt.Sprintf("user %q", c.worker)
	if c.worker == "" { // only the broker's own users have limits
		return nil
	}
	limits, err := c.limits(ctx, "user-limits", c.worker)
	if notFound(err) {
		return nil
	} else if err != nil {
		return []Finding{unread("limits", "the limits of "+of, err, "the administrator tag")}
	}
	if limits.limit(keyMaxConnections) < 0 && limits.limit(keyMaxChannels) < 0 {
		return nil
	}
	// Only the list without statistics is up to date, and only the other has channels.
	open, _, err := c.connections(ctx, "disable_stats=true")
	var counted []connection
	if err == nil {
		counted, _, err = c.connections(ctx, "columns=user,channels")
	}
	if err != nil { // what is in use can only make a warning
		f := unread("connections", "how many connections and channels "+of+" has, which are limited", err, "the monitoring tag")
		f.Level = Warning
		findings = append(findings, f)
	}
	var used int64
	for _, one := range counted {
		if one.User == c.worker {
			used += one.Channels
		}
	}
	need := p.channels()
	quotas := []quota{
		connectionQuota(of, limits.limit(keyMaxConnections), c.worker, slices.DeleteFunc(open, func(one connection) bool { return one.User != c.worker })),
		{
			key: keyMaxChannels, of: of, limit: limits.limit(keyMaxChannels), least: need, enough: used + need,
			danger:  fmt.Sprintf("a worker cannot have the %d channels that it needs", need),
			warning: fmt.Sprintf("with %d in use one more worker, as in a deploy, cannot have its %d channels", used, need),
		},
	}
	return append(findings, judgeQuotas(limits, quotas, func(definition string) string {
		return rabbitmqctl("set_user_limits", nil, c.worker, definition)
	})...)
}

// newQueues counts the queues that are missing: those that the defaults need, and all.
func (p *plan) newQueues(v *vhost) (least, all int64) {
	for _, r := range p.readers {
		for _, partition := range r.partitions {
			if r.group != "" && v.queues[r.grouped(partition)+".lock"] == nil {
				least, all = least+1, all+1
			}
		}
	}
	for _, q := range p.queues {
		if q.role == roleDead && !p.noDeclare {
			all++ // its probe
		}
		if q.info != nil || q.role == roleExchange || p.noDeclare {
			continue
		}
		all++
		if q.role != roleChanges && (q.role != roleDelay || usualTier(q)) {
			least++
		}
	}
	return least, all
}

func usualTier(q *queue) bool {
	return q.tier >= firstRetry && q.tier <= lastRetry && q.name == topology.DelayQueueName(q.owner, q.tier)
}

// channels counts those that one process reserves, as docs/connections.md lists them.
func (p *plan) channels() int64 {
	n := 1 + 2*len(p.workers) + len(p.readers)
	if slices.ContainsFunc(p.workers, p.protects) {
		n++
	}
	for _, r := range p.readers {
		if n += len(r.partitions); r.group != "" {
			n += len(r.partitions)
		}
	}
	return int64(n)
}
