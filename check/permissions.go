package check

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var numbered = regexp.MustCompile(`-[0-9]+$`)

// A grant is a user's permissions in a vhost, or on a topic exchange there.
type grant struct {
	Exchange               string
	Configure, Write, Read string
}

func (g *grant) pattern(r right) string {
	return cmp.Or(map[right]string{configure: g.Configure, write: g.Write, read: g.Read}[r], "^$")
}

// widen returns the pattern for a right, with more patterns beside it.
func (g *grant) widen(r right, more []string) string {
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

func judgePermissions(ctx context.Context, c *client, v *vhost, p *plan) []Finding {
	const orSkip = "set Config.SkipPermissions to leave permissions out"
	if c.worker == "" {
		return []Finding{{Level: Unchecked, Key: "permissions", Problem: "could not read the permissions of the workers, whose user is not known; " +
			"name it with Config.User, or if OAuth 2 authorizes it, " + orSkip}}
	}
	what := fmt.Sprintf("the permissions of user %q", c.worker)
	var g grant
	var topics []grant
	err := c.get(ctx, &g, "", "permissions", v.name, c.worker)
	if notFound(err) { // the user, or only the permissions
		if err = c.get(ctx, new(struct{}), "", "users", c.worker); notFound(err) {
			return []Finding{{Level: Unchecked, Key: "permissions", Problem: fmt.Sprintf(
				"could not read %s, since the broker has no such user; create it or name the right one with Config.User, or if LDAP or OAuth 2 authorizes it, %s", what, orSkip)}}
		}
	} else if err == nil {
		if err = c.get(ctx, &topics, "", "topic-permissions", v.name, c.worker); notFound(err) {
			err = nil
		}
	}
	if err != nil {
		return []Finding{unread("permissions", what, err, "the administrator tag; or "+orSkip)}
	}
	u := user{v, c.worker}
	n := p.needs(v)
	return append(u.judge(&g, n.plain), u.judgeTopics(topics, n.topics)...)
}

// A user is the workers' user in a vhost.
type user struct {
	*vhost
	login string
}

// allows is true where it cannot tell, since that is a finding of its own.
func (u user) allows(text string, r right, name string) bool {
	matches, known := u.patterns.match(pattern{text: text, of: fmt.Sprintf("the %s permission of user %q", r, u.login)}, name)
	return matches || !known
}

// lacking returns the names of n on which g does not give r.
func (u user) lacking(g *grant, n *need, r right) []string {
	has := func(name string) bool {
		if n.passive {
			return slices.ContainsFunc([]right{configure, write, read}, func(r right) bool { return u.allows(g.pattern(r), r, name) })
		}
		return u.allows(g.pattern(r), r, name)
	}
	for _, name := range n.unless {
		if !slices.ContainsFunc(n.rights, func(r right) bool { return !u.allows(g.pattern(r), r, name) }) {
			return nil
		}
	}
	return slices.DeleteFunc(slices.Clone(n.names), has)
}

// judge gives a danger the command that grants all that dangers lack, and a warning the one that grants everything.
func (u user) judge(g *grant, needs []need) (findings []Finding) {
	more := map[right][]string{}
	for _, level := range []Level{Danger, Warning} {
		first := len(findings)
		for _, n := range needs {
			for _, r := range n.rights {
				if names := u.lacking(g, &n, r); n.level == level && len(names) > 0 {
					more[r] = append(more[r], n.pattern)
					findings = append(findings, Finding{
						Level: level, Queue: names[0], Others: names[1:], Key: string(r),
						Problem: fmt.Sprintf("user %q has no %s permission on it, so %s", u.login, r, n.effect),
					})
				}
			}
		}
		command := rabbitmqctl("set_permissions", u.option(), u.login, g.widen(configure, more[configure]), g.widen(write, more[write]), g.widen(read, more[read]))
		for i := range findings[first:] {
			findings[first+i].Command = command
		}
	}
	return findings
}

func (u user) judgeTopics(grants []grant, needs []topicNeed) (findings []Finding) {
	expand := strings.NewReplacer("{username}", u.login, "{vhost}", u.name)
	for _, g := range grants {
		if x := u.exchanges[g.Exchange]; x != nil && x.Type != "topic" {
			continue
		}
		more := map[right][]string{}
		for _, level := range []Level{Danger, Warning} {
			first := len(findings)
			for _, n := range needs {
				allows := func(key string) bool { return u.allows(expand.Replace(g.pattern(n.right)), n.right, key) }
				key, missing := fmt.Sprintf("the key %q", n.key), quotePattern(n.key)
				if n.anyKey {
					key, missing = "every key", ".*"
				}
				if n.exchange != g.Exchange || n.level != level || allows(n.key) && (!n.anyKey || allows("any.other.key")) {
					continue
				}
				more[n.right] = append(more[n.right], missing)
				findings = append(findings, Finding{
					Level: level, Queue: g.Exchange, Key: string(n.right),
					Problem: fmt.Sprintf("user %q has no topic permission to %s with %s, so %s", u.login, n.right, key, n.effect),
				})
			}
			command := rabbitmqctl("set_topic_permissions", u.option(), u.login, g.Exchange, g.widen(write, more[write]), g.widen(read, more[read]))
			for i := range findings[first:] {
				findings[first+i].Command = command
			}
		}
	}
	return findings
}
