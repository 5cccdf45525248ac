package check

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ackq/ackq/internal/httpapi"
)

var numbered = regexp.MustCompile(`-[0-9]+$`)

// A grant is a user's permissions in a vhost, or on a topic exchange there.
type grant struct {
	Exchange               string
	Configure, Write, Read string
}

func (g *grant) pattern(r permission) string {
	return cmp.Or(map[permission]string{configure: g.Configure, write: g.Write, read: g.Read}[r], "^$")
}

// extend returns the pattern for a permission, with more patterns added.
func (g *grant) extend(r permission, more []string) string {
	if len(more) == 0 {
		return g.pattern(r)
	}
	added := "^(" + joinPatterns(more) + ")$"
	if g.pattern(r) == "^$" {
		return added
	}
	return g.pattern(r) + "|" + added
}

func joinPatterns(patterns []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(patterns))), "|")
}

func checkPermissions(ctx context.Context, c *httpapi.Client, v *vhost, p *plan) []Finding {
	const orSkip = "set Config.SkipPermissions to leave permissions out"
	if c.WorkerUser == "" {
		return []Finding{{Level: Unchecked, Key: "permissions", Problem: "could not read the permissions of the workers, whose user is not known; " +
			"name it with Config.User, or if OAuth 2 authorizes it, " + orSkip}}
	}
	what := fmt.Sprintf("the permissions of user %q", c.WorkerUser)
	var g grant
	var topics []grant
	err := c.Get(ctx, &g, "", "permissions", v.name, c.WorkerUser)
	if httpapi.NotFound(err) { // the user is missing, or has no permissions here
		if err = c.Get(ctx, new(struct{}), "", "users", c.WorkerUser); httpapi.NotFound(err) {
			return []Finding{{Level: Unchecked, Key: "permissions", Problem: fmt.Sprintf(
				"could not read %s, since the broker has no such user; create it or name the right one with Config.User, or if LDAP or OAuth 2 authorizes it, %s", what, orSkip)}}
		}
	} else if err == nil {
		if err = c.Get(ctx, &topics, "", "topic-permissions", v.name, c.WorkerUser); httpapi.NotFound(err) {
			err = nil
		}
	}
	if err != nil {
		return []Finding{uncheckedFinding("permissions", what, err, "the administrator tag; or "+orSkip)}
	}
	u := user{v, c.WorkerUser}
	n := p.needs(v)
	return append(u.checkGrant(&g, n.resources), u.checkTopicGrants(topics, n.topics)...)
}

// A user is the workers' user in a vhost.
type user struct {
	*vhost
	login string
}

// allows also returns true if it cannot decide, because that is reported as a separate finding.
func (u user) allows(text string, r permission, name string) bool {
	matches, known := u.patterns.match(pattern{text: text, source: fmt.Sprintf("the %s permission of user %q", r, u.login)}, name)
	return matches || !known
}

// missingNames returns the names in n for which g does not give permission r.
func (u user) missingNames(g *grant, n *need, r permission) []string {
	has := func(name string) bool {
		if n.passive {
			return slices.ContainsFunc([]permission{configure, write, read}, func(r permission) bool { return u.allows(g.pattern(r), r, name) })
		}
		return u.allows(g.pattern(r), r, name)
	}
	for _, name := range n.alternatives {
		if !slices.ContainsFunc(n.permissions, func(r permission) bool { return !u.allows(g.pattern(r), r, name) }) {
			return nil
		}
	}
	return slices.DeleteFunc(slices.Clone(n.names), has)
}

// checkGrant reports the permissions that g lacks. The command of a danger fixes all dangers.
// The command of a warning grants all that is missing.
func (u user) checkGrant(g *grant, needs []need) (findings []Finding) {
	more := map[permission][]string{}
	for _, level := range []Level{Danger, Warning} {
		first := len(findings)
		for _, n := range needs {
			for _, r := range n.permissions {
				if n.minor && slices.Contains(more[r], n.pattern) {
					continue
				}
				if names := u.missingNames(g, &n, r); n.level == level && len(names) > 0 {
					more[r] = append(more[r], n.pattern)
					findings = append(findings, Finding{
						Level: level, Queue: names[0], Others: names[1:], Key: string(r),
						Problem: fmt.Sprintf("user %q has no %s permission on it, so %s", u.login, r, n.effect),
					})
				}
			}
		}
		command := rabbitmqctl("set_permissions", u.vhostOption(), u.login, g.extend(configure, more[configure]), g.extend(write, more[write]), g.extend(read, more[read]))
		for i := range findings[first:] {
			findings[first+i].Command = command
		}
	}
	return findings
}

func (u user) checkTopicGrants(grants []grant, needs []topicNeed) (findings []Finding) {
	expand := strings.NewReplacer("{username}", u.login, "{vhost}", u.name)
	for _, g := range grants {
		if x := u.exchanges[g.Exchange]; x != nil && x.Type != "topic" {
			continue
		}
		more := map[permission][]string{}
		for _, level := range []Level{Danger, Warning} {
			first := len(findings)
			for _, n := range needs {
				allows := func(key string) bool { return u.allows(expand.Replace(g.pattern(n.permission)), n.permission, key) }
				key, missing := fmt.Sprintf("the key %q", n.key), quotePattern(n.key)
				if n.anyKey {
					key, missing = "every key", ".*"
				}
				if n.exchange != g.Exchange || n.level != level || allows(n.key) && (!n.anyKey || allows("any.other.key")) {
					continue
				}
				more[n.permission] = append(more[n.permission], missing)
				findings = append(findings, Finding{
					Level: level, Queue: g.Exchange, Key: string(n.permission),
					Problem: fmt.Sprintf("user %q has no topic permission to %s with %s, so %s", u.login, n.permission, key, n.effect),
				})
			}
			command := rabbitmqctl("set_topic_permissions", u.vhostOption(), u.login, g.Exchange, g.extend(write, more[write]), g.extend(read, more[read]))
			for i := range findings[first:] {
				findings[first+i].Command = command
			}
		}
	}
	return findings
}
