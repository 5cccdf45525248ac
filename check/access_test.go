package check_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/stream"
)

func (a *api) permit(configure, write, read string) *api {
	return a.set("permissions/%2F/guest", def{"configure": configure, "write": write, "read": read})
}

// declared adds what a user who may declare has prepared.
func (a *api) declared() *api {
	args := def{"x-delivery-limit": 2147483647, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish", "x-dead-letter-exchange": "q.dlx"}
	return a.queue("q", "quorum", args).queue("q.retry.1s", "quorum", args).released().add("exchanges/%2F", def{"name": "q.dlx", "type": "fanout"})
}

func TestLimitsAndPermissions(t *testing.T) {
	v4 := func() *api { return newAPI("4.2.5") }
	vhost := func(key string, n int) *api { return v4().add("vhost-limits/%2F", def{"value": def{key: n}}) }
	user := func(key string, n int) *api { return v4().add("user-limits/guest", def{"value": def{key: n}}) }
	const documented = `^(q|q\.dlx|q\.dlq|q\.retry\..*|q\.suspects|amq\.default)$`
	noDeclare := func(version string) *api {
		return newAPI(version).declared().permit("", `^(q\.dlx|amq\.default)$`, "^q$")
	}
	topics := func() *api {
		return v4().add("exchanges/%2F", def{"name": "events", "type": "topic"}).add("topic-permissions/%2F/guest", def{"exchange": "events", "write": "^a", "read": `^{username}\.`})
	}
	with := func(options broker.QueueOptions) check.Config {
		return check.Config{Queues: []check.Queue{{Name: "q", Options: options}}}
	}
	bound := func(key string) check.Config {
		return with(broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "events", Key: key}}})
	}
	for name, c := range map[string]struct {
		api  *api
		cfg  check.Config
		want []string
	}{
		"no room for queues":    {api: vhost("max-queues", 12), want: []string{"danger max-queues"}},
		"little room":           {api: vhost("max-queues", 13), want: []string{"warning max-queues"}},
		"room":                  {api: vhost("max-queues", 100)},
		"no limit":              {api: vhost("max-queues", -1)},
		"one connection":        {api: user("max-connections", 1), want: []string{"danger max-connections"}},
		"taken by others":       {api: vhost("max-connections", 2).add("connections", def{"user": "other", "vhost": "/"}), want: []string{"danger max-connections"}},
		"taken by workers":      {api: vhost("max-connections", 2).add("connections", def{"user": "guest", "vhost": "/"}), want: []string{"warning max-connections"}},
		"taken elsewhere":       {api: vhost("max-connections", 2).add("connections", def{"user": "other", "vhost": "other"})},
		"connections unseen":    {api: vhost("max-connections", 9).set("whoami", def{"name": "guest", "tags": []string{"management"}}), want: []string{"unchecked connections"}},
		"few channels":          {api: user("max-channels", 3), want: []string{"danger max-channels"}},
		"channels in use":       {api: user("max-channels", 4).add("connections", def{"user": "guest", "channels": 4}), want: []string{"warning max-channels"}},
		"limits unseen":         {api: v4().set("vhost-limits/%2F", 500).set("user-limits/guest", 401), want: []string{"unchecked limits"}},
		"permissions unseen":    {api: v4().set("permissions/%2F/guest", 401), want: []string{"unchecked permissions"}},
		"topics unseen":         {api: v4().set("topic-permissions/%2F/guest", 500), want: []string{"unchecked permissions"}},
		"permissions left out":  {v4().set("permissions/%2F/guest", 401), check.Config{SkipPermissions: true}, nil},
		"a token's user":        {v4(), check.Config{Token: "t"}, []string{"unchecked permissions"}},
		"an unknown user":       {api: v4().set("permissions/%2F/guest", 404).set("users/guest", 404), want: []string{"unchecked permissions"}},
		"a permission in PCRE":  {api: v4().permit(`q\K`, ".*", ".*"), want: []string{"unchecked pattern"}},
		"the first release's":   {api: v4().permit(documented, documented, documented), want: append(noLevels(), "warning q.dlq.changes configure", "warning q.dlq.changes read")},
		"no default exchange":   {api: v4().permit("^q", "^q", "^q"), want: append(noLevels(), "danger amq.default write")},
		"no suspects":           {api: v4().permit(`^(?!.*suspects)`, ".*", ".*"), want: []string{"warning q.suspects configure"}},
		"no delay queues":       {api: v4().permit(`^q(\.dl.*|\.suspects)?$|^ackq`, ".*", ".*"), want: []string{"danger q.retry.125ms configure"}},
		"passive, 4.2.5":        {noDeclare("4.2.5"), check.Config{NoDeclare: true}, nil},
		"passive, 4.2.6":        {noDeclare("4.2.6"), check.Config{NoDeclare: true}, onAll("warning", "configure", "q", "q.dlq", delays)},
		"passive, 4.3.1":        {noDeclare("4.3.1"), check.Config{NoDeclare: true}, onAll("warning", "read", "q.dlq", delays)},
		"an allowed topic":      {topics(), bound("guest.#"), nil},
		"a forbidden topic":     {topics(), bound("other.*"), []string{"danger events read"}},
		"a dead letter's topic": {topics(), with(broker.QueueOptions{DeadLetterExchange: "events", DeadLetterKey: "b"}), []string{"danger events write"}},
		"any topic":             {topics(), with(broker.QueueOptions{DeadLetterExchange: "events"}), []string{"warning events write"}},
		"a group's lock": {v4().permit(`^(?!.*lock)`, ".*", ".*"), check.Config{Streams: []check.Stream{{Name: "s", Group: "g", Options: stream.Options{Partitions: 2}}}},
			[]string{"danger s-0@g.lock configure"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.api.expect(t, c.cfg, c.want...)
		})
	}
}

func TestManagementURLs(t *testing.T) {
	for _, prefix := range []string{"", "/rabbit", "/api/mq", "/api"} {
		server := httptest.NewServer(http.StripPrefix(prefix, newAPI("4.2.5")))
		defer server.Close()
		for _, form := range []string{
			"URL", "URL/", " 'URL' ", "URL/api", "URL/api/", "URL/api/queues/%2F/s@g", "URL/#/queues/%2F/s@g.dlq", "URL/index.html#/", "URL/?x=1", "BARE",
		} {
			url := strings.NewReplacer("URL", server.URL+prefix, "BARE", strings.TrimPrefix(server.URL, "http://")+prefix).Replace(form)
			if _, err := check.Run(t.Context(), check.Config{ManagementURL: url, URL: "amqp://h1:1,h2:2/?heartbeat=5s", Queues: []check.Queue{{Name: "q"}}}); err != nil {
				t.Errorf("%s: %v", url, err)
			}
		}
	}
}

func TestLogins(t *testing.T) {
	seen := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		login := r.Header.Get("Authorization")
		if user, password, ok := r.BasicAuth(); ok {
			login = user + ":" + password
		}
		seen <- login
		http.Error(w, `{"reason":"`+login+`\u001b[2J"}`, http.StatusUnauthorized)
	}))
	defer server.Close()
	for want, cfg := range map[string]check.Config{
		"app:SECRET/1":  {ManagementURL: server.URL},
		"admin:SECRET":  {ManagementURL: strings.Replace(server.URL, "//", "//admin:SECRET@", 1)},
		"Bearer SECRET": {ManagementURL: server.URL, Token: "SECRET\n"},
	} {
		cfg.URL, cfg.Queues = "amqps://app:SECRET%2F1@mq/", []check.Queue{{Name: "q"}}
		_, err := check.Run(t.Context(), cfg)
		if got := <-seen; got != want {
			t.Errorf("logged in as %q, want %q", got, want)
		}
		if !errors.Is(err, check.ErrUnchecked) || !strings.Contains(err.Error(), "management tag") || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: %q", want, err)
		}
	}
}

type noNetwork struct{ t *testing.T }

func (n noNetwork) RoundTrip(*http.Request) (*http.Response, error) {
	n.t.Error("it made a request")
	return nil, errors.ErrUnsupported
}

func TestMistakes(t *testing.T) {
	q := []check.Queue{{Name: "q"}}
	for _, c := range []struct {
		management, amqp string
		queues           []check.Queue
		want             string
	}{
		{"", "amqp://mq", q, "ManagementURL is empty"},
		{"amqp://u:SECRET@mq:5672", "amqp://mq", q, "must start with http"},
		{"http://u:12#SECRET@mq", "amqp://mq", q, "percent-encode"},
		{"http://u:SECRET/x@mq", "amqp://mq", q, "percent-encode"},
		{"http://mq", "", q, "Config.URL: it is empty"},
		{"http://mq", "amqp://u:12/SECRET@mq", q, "percent-encode"},
		{"http://mq", "amqps://u:SECRET@mq", q, "in the clear"},
		{"https://mq", "amqps://mq?auth_mechanism=EXTERNAL", q, "Config.User"},
		{"http://mq", "amqp://mq", nil, "nothing to check"},
		{"http://mq", "amqp://mq", []check.Queue{{}}, "needs a name"},
	} {
		_, err := check.Run(t.Context(), check.Config{ManagementURL: c.management, URL: c.amqp, Queues: c.queues, HTTPClient: &http.Client{Transport: noNetwork{t}}})
		if err == nil || errors.Is(err, check.ErrUnchecked) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestItNeverPassesWithoutSeeing(t *testing.T) {
	page := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/login")
			w.WriteHeader(status)
			_, _ = w.Write([]byte(body))
		}
	}
	for want, handler := range map[string]http.Handler{
		"not the management API's":  page(200, "<html>"),
		"no management API":         page(200, "{}"),
		"a redirect":                page(302, ""),
		`"\x1b[2J"`:                 page(500, `{"reason":"\u001b[2J"}`),
		`no vhost "/"`:              newAPI("4.2.5").set("policies/%2F", 404),
		"or else the administrator": newAPI("4.2.5").set("operator-policies/%2F", 401),
		"read the queues":           newAPI("4.2.5").set("queues/%2F", def{}),
		"read the bindings":         newAPI("4.2.5").declared().set("queues/%2F/q/bindings", 500),
	} {
		server := httptest.NewServer(handler)
		_, err := check.Run(t.Context(), check.Config{ManagementURL: server.URL, URL: "amqp://mq/", Queues: []check.Queue{{Name: "q"}}})
		if server.Close(); !errors.Is(err, check.ErrUnchecked) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	for _, name := range []string{`a'b"c $(echo x) \1`, "-a.b+[c]", "a\x1b[2J\u202e'\\n", "заказы"} {
		a := newAPI("4.2.5").policy("p\x1b", ".*", 0, def{"expires": 5, "dead-letter-routing-key": name, "target-group-size": 3}).permit(name+"\x07", "", "")
		cfg := check.Config{Queues: []check.Queue{{Name: name}}}
		report, err := a.run(t, cfg)
		for _, f := range report.Findings {
			if text := f.String() + f.Command + err.Error(); strings.ContainsAny(text, "\x07\x1b\u202e") {
				t.Errorf("raw text: %q", text)
			}
		}
		a.permit(".*", ".*", ".*")
		for _, command := range commands(report) {
			if !strings.Contains(command, "set_permissions") {
				a.obey(t, command)
			} else if words := shellWords(t, command); !strings.HasPrefix(words[len(words)-3], name+"\x07") {
				t.Errorf("the old permission is not in %q", words)
			}
		}
		if _, err := a.run(t, cfg); err != nil {
			t.Errorf("%q: %v", name, err)
		}
		if report, _ := a.run(t, check.Config{Queues: []check.Queue{{Name: "other"}}}); !strings.Contains(brief(report), "danger other expires") {
			t.Errorf("the mend for %q covers another queue", name)
		}
	}
}
