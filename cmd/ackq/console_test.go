package main

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

const consolePassword = "a password for tests"

// served waits for the line that c prints first.
func (c *call) served() string {
	c.s.Helper()
	c.s.until("it prints its URL", func() bool { return strings.HasSuffix(c.stdout.String(), "\n") })
	return strings.TrimSpace(c.stdout.String())
}

func (s *scene) fetch(method, url string, prepare func(*http.Request)) (status int, page string) {
	s.Helper()
	r, err := http.NewRequestWithContext(s.ctx, method, url, nil)
	s.must(err)
	if r.Close = true; prepare != nil {
		prepare(r)
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	s.must(err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	s.must(err)
	return response.StatusCode, string(body)
}

func (s *scene) awaitPage(url, want string, prepare func(*http.Request)) {
	s.Helper()
	s.until(url+" shows "+want, func() bool {
		_, page := s.fetch(http.MethodGet, url, prepare)
		return strings.Contains(page, want)
	})
}

func TestConsoleWaitsForTheBrokerAndChecksTheHost(t *testing.T) {
	s := newScene(t)
	s.broker.RefuseConnections(true)
	c := s.ackq("console", "q", "--listen=localhost:0", "--allow-host", "Ops.Example.com:443, second.example", "--read-only")
	url := c.served()
	s.awaitPage(url, "not reachable yet", nil)
	s.broker.RefuseConnections(false)
	s.awaitPage(url, "queue-q", nil)
	for host, want := range map[string]int{
		"localhost:1": 200, "LOCALHOST.": 200, "[::1]:1": 200, "ops.example.com": 200, "second.example": 200,
		"other.example": 421, "127.0.0.1.other.example": 421, "localhost.other.example:1": 421,
	} {
		if got, _ := s.fetch(http.MethodGet, url, func(r *http.Request) { r.Host = host }); got != want {
			t.Errorf("Host %s: %d, want %d", host, got, want)
		}
	}
	if got, _ := s.fetch(http.MethodPost, url+"pause?queue=q", nil); got != http.StatusForbidden {
		t.Errorf("a change with --read-only: %d", got)
	}
	c.signal()
	c.exits(exitOK)
}

func TestConsoleAsksForItsPassword(t *testing.T) {
	s := newScene(t)
	c := s.start(process{env: []string{"ACKQ_CONSOLE_PASSWORD=" + consolePassword + "\r\n"}}, "console", "q", "--listen=127.0.0.1:0")
	login := func(name, password string) func(*http.Request) {
		return func(r *http.Request) { r.SetBasicAuth(name, password) }
	}
	url := c.served()
	s.awaitPage(url, "queue-q", login("alice", consolePassword))
	for _, prepare := range []func(*http.Request){nil, login("alice", ""), login("alice", consolePassword+"!"), login(consolePassword, "alice")} {
		if got, _ := s.fetch(http.MethodPost, url+"pause?queue=q", prepare); got != http.StatusUnauthorized {
			t.Errorf("without the password: %d", got)
		}
	}
	s.fetch(http.MethodPost, url+"pause?queue=q", login("alice", consolePassword))
	s.fetch(http.MethodPost, url+"resume?queue=q", login(consolePassword, consolePassword))
	c.signal()
	c.exits(exitOK).says("operator=alice", "action=pause", "refused a wrong password", "operator=unnamed")
	if strings.Contains(c.stderr.String(), consolePassword) {
		t.Errorf("the password is in the log:\n%s", &c.stderr)
	}
}

func TestConsoleRefusesBadSettings(t *testing.T) {
	s := newScene(t)
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0"} {
		if _, err := (&consoleAccess{addr: addr, password: " \n"}).prepare(); err == nil || !strings.Contains(err.Error(), "set ACKQ_CONSOLE_PASSWORD") {
			t.Errorf("%s without a password: %v", addr, err)
		}
		if _, err := (&consoleAccess{addr: addr, password: consolePassword}).prepare(); err != nil {
			t.Errorf("%s with a password: %v", addr, err)
		}
	}
	s.ackq("console").exits(exitUsage).says("name the queues")
	s.ackq("console", "q", "--listen=8080").exits(exitUsage).says("such as 127.0.0.1:8080")
	s.ackq("console", "q", "--listen=").exits(exitUsage).says("such as 127.0.0.1:8080")
	s.ackq("console", "q", "--allow-host=https://ops.example.com/").exits(exitUsage).says("whole host name")
	s.ackq("console", "q", "--allow-host=*").exits(exitUsage).says("whole host name")
	s.start(process{env: []string{"ACKQ_CONSOLE_PASSWORD=short"}}, "console", "q").exits(exitUsage).says("12 characters")
	s.ackq("console", "q", "--listen=127.0.0.1:0", "--url", strings.Replace(s.broker.URL, ":guest@", ":wrong@", 1)).exits(exitUnavailable)
}

func TestTheDemoHasTrafficAndFailures(t *testing.T) {
	s := newScene(t)
	c := s.ackq("dev", "--demo", "--json", "--listen=127.0.0.1:0", "--console=127.0.0.1:0")
	var urls struct{ URL, Console string }
	s.must(json.Unmarshal([]byte(c.served()), &urls))
	s.awaitPage(urls.Console+"letters?queue=payments", "order #: unknown currency", nil)
	s.awaitPage(urls.Console, "4 partitions", nil)
	s.awaitPage(urls.Console, "no consumers", nil)
	s.awaitPage(urls.Console+"workers", "subscribed", nil)
	if _, page := s.fetch(http.MethodGet, urls.Console, nil); strings.Count(page, `class="name"`) != 4 {
		t.Errorf("it does not show just the four queues:\n%s", page)
	}
	c.signal()
	c.exits(exitOK)
}
