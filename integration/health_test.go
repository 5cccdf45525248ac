package integration_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
)

func fetch(t *testing.T, url string) (code int, body string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reply.Body.Close() }()
	data, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(data)
}

func TestProbesFollowAConsumer(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.fill(0)
	b.cfg.NoDeclare, b.cfg.StuckAfter = true, 200*time.Millisecond
	hang := make(chan struct{})
	w := b.run(func(_ context.Context, e *envelope.Envelope) error { <-hang; return e.Ack() })
	probes := httptest.NewServer(health.Handler(w))
	defer probes.Close()
	becomes := func(state string, live, ready int) {
		t.Helper()
		rig.Eventually(t, fmt.Sprint(state, " gives ", live, ready), func() bool {
			gotLive, body := fetch(t, probes.URL+"/livez")
			gotReady, _ := fetch(t, probes.URL+"/readyz")
			return strings.Contains(body, `"state":"`+state) && gotLive == live && gotReady == ready
		})
	}
	becomes("subscribed", 200, 200)

	mq.Delete(t, b.queue)
	if becomes("subscribing", 200, 503); !b.conn.Status().Connected {
		t.Error("the connection was lost too")
	}
	b.proxy.Refuse(true)
	b.proxy.Cut()
	becomes("reconnecting", 200, 503)
	mq.Declare(t, b.queue, "quorum", nil)
	b.proxy.Refuse(false)
	if becomes("subscribed", 200, 200); w.Status().Err != nil || w.Status().LastErr == nil {
		t.Errorf("after the outage the status is %+v", w.Status())
	}

	mq.Fill(t, b.queue, 1)
	becomes("stuck", 503, 503)
	close(hang)
	becomes("subscribed", 200, 200)
	w.Pause()
	becomes("paused", 200, 503)
	b.must(w.stop(t))
	becomes("closed", 503, 503)
}

func TestServiceExample(t *testing.T) {
	t.Parallel()
	queue := mq.Queue(t)
	var traces journal[string]
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		traces.add(string(data))
	}))
	defer collector.Close()

	cmd := exec.Command(build(t, "examples/service"), "-queue", queue, "-listen", "127.0.0.1:0")
	cmd.Env = append(os.Environ(), "ACKQ_URL="+mq.URL(t), "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL)
	stderr, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cmd.Process.Kill() }()
	logs := bufio.NewReader(stderr)
	var serving struct{ Address string }
	if line, _ := logs.ReadBytes('\n'); json.Unmarshal(line, &serving) != nil || serving.Address == "" {
		t.Fatalf("it said %s", line)
	}
	base := "http://" + serving.Address
	rig.Eventually(t, "it is ready", func() bool { code, _ := fetch(t, base+"/readyz"); return code == http.StatusOK })

	mq.Publish(t, "", queue, amqp.Publishing{Body: []byte(`{"cents": 5}`)}, amqp.Publishing{Body: []byte(`{"cents": 7}`)}, amqp.Publishing{Body: []byte(`{`)})
	var scrape string
	rig.Eventually(t, "the scrape has the verdicts", func() bool {
		_, scrape = fetch(t, base+"/metrics")
		return regexp.MustCompile(`(?s)ackq_verdicts_total\{ackq_outcome="acked"[^\n]* 2\n.*ackq_verdicts_total\{ackq_outcome="dead-lettered"[^\n]* 1\n` +
			`.*messaging_process_duration_seconds_count`).MatchString(scrape)
	})
	// The runbook's rules and the recipe for scaling must name what is really there.
	rules, err := os.ReadFile("../docs/alerts.yml")
	recipe, recipeErr := os.ReadFile("../docs/scaling.md")
	if err != nil || recipeErr != nil {
		t.Fatal(err, recipeErr)
	}
	rules = regexp.MustCompile(`.*ackq_partition_.*`).ReplaceAll(rules, nil) // it has no partitions; package exporter tests that rule
	for _, name := range regexp.MustCompile(`\b(ackq|messaging)_\w+`).FindAllString(string(rules)+string(recipe), -1) {
		if !regexp.MustCompile(`\b`+name+`\b`).MatchString(scrape) && name != "messaging_client_sent_messages_total" { // it sends nothing
			t.Errorf("the scrape has no %s", name)
		}
	}

	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Skip(err) // Windows
	}
	rest, _ := io.ReadAll(logs)
	if err := cmd.Wait(); err != nil || strings.Count(strings.Join(traces.all(), ""), "process "+queue) != 3 {
		t.Errorf("it ended with %v after sending the traces %q, and logged\n%s", err, traces.all(), rest)
	}
}
